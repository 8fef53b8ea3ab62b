"""Writing a job's outputs to temporary paths, and publishing them only when all of them are complete."""

import contextlib
import dataclasses
import filecmp
from collections.abc import Iterator
from pathlib import Path

from tf_faces.extended_attributes import copy_user_attributes
from tf_faces.files import write_atomically
from tf_faces.jobs.plan import Job
from tf_faces.jobs.provenance import Fingerprint, ProvenanceRecord, compute_name_digest
from tf_faces.jobs.publishing import discard_stale_output, write_recorded_file
from tf_faces.media.xmp_sidecar import adapt_sidecar


def create_provenance_record(job: Job) -> ProvenanceRecord | None:
    """Return the record for the job's outputs, or None if the job keeps no record.

    Call it before reading the source, so that the next run detects an edit that was made during this one.
    """
    if job.settings is None:
        return None
    return ProvenanceRecord(Fingerprint.from_path(job.source), job.settings, owner=compute_name_digest(job.result))


@contextlib.contextmanager
def write_job_outputs(job: Job, record: ProvenanceRecord | None) -> Iterator[Job]:
    """Publish the job's outputs, with the source's permissions and times, if the block succeeds.

    Args:
        job: The job, with its final output paths.
        record: The result of `create_provenance_record`. If None, no record is saved.

    Yields:
        A copy of `job` whose outputs are temporary files, which the block must write.
    """
    with contextlib.ExitStack() as stack:
        partial_paths: dict[Path, Path] = {}
        for path in job.outputs:
            if record:
                writer = write_recorded_file(path, job.source, record, replace=path in job.replaced_outputs)
            else:
                writer = write_atomically(path, job.source)
            partial_paths[path] = stack.enter_context(writer)
        result = partial_paths.get(job.result, job.result)
        partial_side_files = {field: partial_paths[path] for field, path in job.side_files.items()}
        yield dataclasses.replace(job, result=result).replace_side_files(partial_side_files)
        if job.copies_attributes and not job.keeps_result:
            copy_user_attributes(job.source, result)
        for path in job.stale_outputs:  # Before the result is published, so that a killed job leaves none beside it.
            discard_stale_output(path, job.source)
    copy_sidecars(job)


def copy_sidecars(job: Job) -> None:
    """Write the job's XMP sidecars beside its result, which must exist."""
    for copy in job.sidecars:
        record = ProvenanceRecord(Fingerprint.from_path(copy.source), {}, owner=compute_name_digest(job.result))
        with write_recorded_file(copy.output, copy.source, record, copy.replace) as partial:
            is_copied = filecmp.cmp(job.source, job.result, shallow=False)
            content = copy.source.read_bytes() if is_copied else adapt_sidecar(copy.source, job.source, job.result)
            partial.write_bytes(content)
