"""The interactive operations of the web UI: opening, changing and previewing a photo."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.inference.lighting_estimator import LightingRuntime
from tf_faces.jobs.edits import Edit
from tf_faces.media.image_buffer import Size
from tf_faces.web.decoded_photo import DecodedPhoto, FaceDetail
from tf_faces.web.edit_changes import apply_change
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.previews import Layer, Region, encode_jpeg, render_lighting_sphere, render_thumbnail
from tf_faces.web.tasks import run_in_thread


@dataclasses.dataclass(frozen=True)
class PhotoDetail:
    """An open photo at one `PhotoState.revision`."""

    revision: int
    size: Size
    faces: list[FaceDetail]


class Editor:
    """Runs on one thread, which holds one decoded photo and its own LiteRT interpreters.

    Thumbnails have a second thread. Every failure is raised as an `InputError`.

    Args:
        processor: The models, and the settings that edits inherit.
        estimator: The lighting model.
        on_activity: Called when an operation starts or ends.
    """

    def __init__(self, processor: ImageProcessor, estimator: LightingRuntime, on_activity: Callable[[], None]) -> None:
        self._processor = processor
        self._estimator = estimator
        self._on_activity = on_activity
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="editor")
        self._thumbnail_executor = ThreadPoolExecutor(1)
        self._open_key: tuple[Path, str] | None = None  # The path and content key of `_open_photo`.
        self._open_photo: DecodedPhoto | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for executor in (self._executor, self._thumbnail_executor):
            executor.shutdown(cancel_futures=True)

    def preload_photo(self, state: PhotoState) -> Future[PhotoDetail]:
        """Start to open a photo before it is requested. An error is reported by that request."""
        return self._executor.submit(self._describe_photo, state)

    async def describe_photo(self, state: PhotoState) -> PhotoDetail:
        return await self._run_operation(lambda: self._describe_photo(state))

    async def change_photo(self, state: PhotoState, change: dict[str, Any]) -> PhotoDetail:
        """Apply and save `change`: `undo`, `redo`, or one that `apply_change` takes."""

        def transform_edit(edit: Edit) -> Edit:
            corrector = self._get_photo(state).corrector
            changed_edit = apply_change(edit, change, corrector)
            corrector.compute_results(changed_edit)  # An edit that the model rejects must not be saved.
            return changed_edit

        def save_change() -> PhotoDetail:
            if change.get("type") == "undo":
                state.undo_change()
            elif change.get("type") == "redo":
                state.redo_change()
            else:
                state.change_edit(transform_edit, change.get("gesture"))
            return self._describe_photo(state)

        return await self._run_operation(save_change)

    async def render_preview(
        self, state: PhotoState, layer: Layer, box: Sequence[int], zoom: float, is_exact: bool
    ) -> bytes:
        """Return a region of `layer` as a JPEG file. `Region` and `DecodedPhoto` describe the arguments."""

        def render_region() -> bytes:
            decoded = self._get_photo(state)
            region = Region.from_request(box, zoom, (decoded.photo.width, decoded.photo.height))
            return decoded.render_preview(state.edit, layer, region, is_exact)

        return await self._run_operation(render_region)

    async def render_lighting(self, state: PhotoState, face_index: int) -> bytes:
        """Return a sphere shaded with the estimated lighting of a face, as a JPEG file."""

        def render_sphere() -> bytes:
            decoded = self._get_photo(state)
            face = decoded.corrector.find_faces(state.edit)[face_index]
            return encode_jpeg(render_lighting_sphere(self._estimator(decoded.photo, face)))

        return await self._run_operation(render_sphere)

    async def render_thumbnail(self, state: PhotoState) -> bytes:
        """Return a JPEG file of the result if it has been written, and otherwise of the original."""
        path = state.result_path if state.write_result and state.write_result.outcome else state.item.path
        return await run_in_thread(functools.partial(render_thumbnail, path), self._thumbnail_executor)

    def _describe_photo(self, state: PhotoState) -> PhotoDetail:
        edit, revision = state.load_edit()
        decoded = self._get_photo(state)
        return PhotoDetail(revision, (decoded.photo.width, decoded.photo.height), decoded.describe_faces(edit))

    def _get_photo(self, state: PhotoState) -> DecodedPhoto:
        key = (state.item.path, state.content_key)
        if self._open_photo is None or key != self._open_key:
            self._open_photo = None  # Frees the previous photo before the next one is decoded.
            self._open_photo = DecodedPhoto(state.item.path, self._processor)
            self._open_key = key
        return self._open_photo

    async def _run_operation[Result](self, operation: Callable[[], Result]) -> Result:
        self._on_activity()
        try:
            return await run_in_thread(operation, self._executor)
        finally:
            self._on_activity()
