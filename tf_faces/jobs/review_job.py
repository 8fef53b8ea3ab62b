"""A `remove` job whose photos are edited and written one at a time, as the web UI does."""

from collections.abc import Sequence
from pathlib import Path

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.jobs.atomic_outputs import copy_sidecars, create_provenance_record
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, EditStore
from tf_faces.jobs.inputs import Input
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.removal_plan import RemovalPlanner
from tf_faces.jobs.remove_batch import prepare_output_directories
from tf_faces.jobs.remove_file import Outcome, process_file, write_results
from tf_faces.media.media_types import get_media_type


class ReviewJob:
    """The photos of `tf-faces remove PATHS`, with the same result paths, edits, records and protection of originals.

    The constructor scans `paths`, and neither reads a photo nor writes anything.

    Args:
        paths: The files and directories, as for `remove`.
        options: As for `remove`: `output`, `edits`, and the settings that edits inherit.
        face_options: As for `remove`.

    Attributes:
        photos: The photos that `remove` would process, sorted by path, whether or not their results exist. Each has
            `path` and `relative_path`.
        excluded: The inputs that it would not process, each with `status` and `reason`. Videos are in neither list.

    Raises:
        UsageError: If `options.output` or `options.edits` is not usable.
    """

    def __init__(self, paths: Sequence[Path], options: RemoveOptions, face_options: FaceOptions) -> None:
        self._planner = RemovalPlanner(paths, options, face_options)
        self.photos = [item for item in self._planner.claims.pending if get_media_type(item.path) != "video"]
        self.excluded = self._planner.claims.excluded
        self._is_output_prepared = False

    def get_result_path(self, item: Input) -> Path:
        return self._planner.claims.pending[item].result

    def get_edit_store(self, item: Input) -> EditStore:
        """Return the store from which `remove` reads the edit of `item`, under `compute_content_key(item.path)`.

        The first call creates the output directory, if the store is the default one.
        """
        if not self._is_output_prepared:
            prepare_output_directories(self._planner)
            self._is_output_prepared = True
        self._planner.create_edit_store(item)
        return self._planner.get_edit_store(item)

    def write_result(
        self, item: Input, edit: Edit, processor: ImageProcessor, corrector: PhotoCorrector | None = None
    ) -> Outcome | None:
        """Write the result of one photo, unless it is up to date. Different photos may be written in parallel.

        The edit is not saved. Once it is in `get_edit_store(item)`, `remove` skips the result as up to date.

        Args:
            item: An element of `photos`.
            edit: The photo's edit; `Edit()` if it has none.
            processor: `create_processor(options, face_options)`, from `remove_batch`.
            corrector: The photo's corrector, to save decoding and the networks. Its photo is not modified.

        Returns:
            The outcome, or None if the result was up to date.

        Raises:
            InputError: If the photo is unreadable, or its result may not be replaced: it was modified, was made with
                other flags, or is not a result.
            OSError: If writing fails. `workers.capture_errors` converts it to one line.
        """
        self.get_edit_store(item)
        job = self._planner.resolve_job(item, edit)
        if job.modification_error:
            raise InputError(job.modification_error)
        if not job.outputs:
            copy_sidecars(job)
            return None
        if corrector is None:
            return process_file(processor, job)
        record = create_provenance_record(job)
        return write_results(corrector.photo.copy(), corrector.compute_results(edit), job, record)
