"""Planning over random directory trees, links, names and flags. Each job is executed with a line of text as output."""

import contextlib
import os
import random
from pathlib import Path

import pytest

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import UsageError
from tf_faces.files import is_directory
from tf_faces.jobs.atomic_outputs import create_provenance_record, write_job_outputs
from tf_faces.jobs.options import LightOptions, PrepareOptions, RemoveOptions
from tf_faces.jobs.plan import plan_landmarks, plan_light, plan_prepare
from tf_faces.jobs.removal_plan import plan_removal

DIRECTORIES = ["lib", "lib/best", "lib/DCIM", "lib/.old", "card", "card/DCIM", "out", "out/DCIM"]
# Weighted towards a few names, so that outputs collide.
STEMS = ["a"] * 12 + ["a_deshadowed", "a_mask"] * 2 + ["A", "a_deshadowed_mask", "a.jpg", "a.jpg.light", ".a", "é\n"]
STEMS += ["long" * 62]
MEDIA_SUFFIXES = [".jpg"] * 8 + [".png"] * 4 + [".JPG", ".mp4", ".nef", ".psd"]
FACE_OPTIONS = FaceOptions()
OUTPUT_PREFIX = "made from"  # Starts the content of every output, and of no original.


def create_random_tree(rng):
    for directory in DIRECTORIES:
        Path(directory).mkdir(exist_ok=True)
    files = []
    for index in range(35):
        path = Path(rng.choice(DIRECTORIES), rng.choice(STEMS) + rng.choice([*MEDIA_SUFFIXES, ".npy"]))
        if os.path.lexists(path):
            continue
        file_type = rng.choice(["file"] * 8 + ["link", "link", "hard link", "pipe"])
        if file_type == "link":
            path.symlink_to(Path(rng.choice([*files, *DIRECTORIES, path, "missing.jpg"])).absolute())
        elif file_type == "hard link" and files:
            path.hardlink_to(rng.choice(files))
        elif file_type == "pipe":
            os.mkfifo(path)
        else:
            path.write_text(f"original {index}")
            files.append(path)
    Path("shortcut").symlink_to(rng.choice(DIRECTORIES))


def resolve_parent(path):
    return Path(os.path.realpath(path.parent), path.name)


def read_entry(path):
    """Return a link's target, a file's content, or None for any other entry."""
    if path.is_symlink():
        return path.readlink()
    return path.read_text() if path.is_file() else None


def take_snapshot():
    """Return `read_entry` of every path except the provenance records."""
    return {path: read_entry(path) for path in Path.cwd().rglob("*") if ".tf-faces" not in str(path)}


def sample_arguments(rng):
    """Return one to three random command-line paths, and all media files."""
    files = sorted(path.relative_to(Path.cwd()) for path in take_snapshot() if path.suffix in MEDIA_SUFFIXES)
    names = [*DIRECTORIES, *["lib"] * 5, "shortcut", "lib/../card", "typo.jpg"]
    candidates = [*map(Path, names), *rng.sample(files, 6)]
    return rng.sample(candidates, rng.choice([1, 1, 2, 3])), files


def format_output(source, strength):
    return f"{OUTPUT_PREFIX} ({source.read_text()}) at {strength}"


def execute_jobs(jobs, strength):
    outputs = [resolve_parent(path) for job in jobs for path in job.outputs]
    assert len(set(outputs)) == len(outputs)
    for job in jobs:
        try:
            with write_job_outputs(job, create_provenance_record(job)) as partial_job:
                for path in partial_job.outputs:
                    path.write_text(format_output(job.source, strength))
        except OSError as error:  # A name that is too long is detected only once its directory exists.
            assert "too long" in error.strerror
            assert ".partial" not in str(error)


def assert_plans_cover_inputs(paths, plans):
    pending = [resolve_parent(item.path) for plan in plans for item in plan.pending]
    excluded = [item for plan in plans for item in plan.excluded]
    assert len(set(pending)) == len(pending)
    reported = {resolve_parent(item.path) for item in excluded if item.reason}
    scanned = [file for path in filter(is_directory, paths) for file in path.rglob("*")]
    media_files = [file for file in scanned if file.suffix in MEDIA_SUFFIXES]
    for path in (resolve_parent(path) for path in (*paths, *media_files) if not is_directory(path)):
        if path not in pending and not reported & {path, *path.parents}:
            # Only an up-to-date input or an earlier output is excluded without a message.
            (item,) = (item for item in excluded if resolve_parent(item.path) == path)
            if item.status != "skipped":
                assert path.read_text().startswith(OUTPUT_PREFIX)


def assert_no_data_loss(before, paths, sources, overwrite):
    after = take_snapshot()
    assert not [path for path in after if path.name.startswith(".partial")]
    arguments = {Path(os.path.realpath(path)) for path in paths}
    inputs = arguments | {Path(os.path.realpath(path)) for path in sources}
    for path, content in before.items():
        if after.get(path, "deleted") == content:
            continue
        assert isinstance(content, str)
        assert path not in inputs
        assert overwrite
        if not content.startswith(OUTPUT_PREFIX):  # An original is backed up, and only outside the input directories.
            assert not arguments & set(path.parents)
            assert content in [after[new_path] for new_path in after.keys() - before.keys()]


@pytest.mark.parametrize("seed", range(30))
def test_plan_removal_covers_inputs_without_collision_or_data_loss(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    create_random_tree(rng)
    for iteration in range(6):
        if iteration % 2 == 0:
            paths, files = sample_arguments(rng)
            output = rng.choice([None, None, *map(Path, [*DIRECTORIES, "shortcut", "lib/new", "."]), *files[:2]])
        else:  # Repeat the previous arguments, with a few inputs edited.
            for path in rng.sample([path for path in files if path.is_file()], 3):
                if path.read_text().startswith("original"):
                    path.write_text(f"{path.read_text()}, edited")
        strength = rng.choice([1.0, 1.0, 0.5])
        shard_count = rng.choice([1, 1, 2])
        flags = {name: rng.random() < 0.5 for name in ("mask", "compare", "overwrite")}
        shards = [f"{index + 1}/{shard_count}" for index in range(shard_count)]
        shard_options = [RemoveOptions(output, strength, shard=shard, **flags) for shard in shards]
        before = take_snapshot()
        try:
            plans = [plan_removal(paths, options, FACE_OPTIONS) for options in shard_options]
        except UsageError:
            continue
        assert take_snapshot() == before
        assert_plans_cover_inputs(paths, plans)
        for item in (item for plan in plans for item in plan.excluded if item.status == "skipped" and not item.reason):
            result = output / item.relative_path if output else item.path.with_stem(item.path.stem + "_deshadowed")
            assert result.read_text() == format_output(item.path, strength)
        jobs = [job for plan in plans for job in plan.pending.values()]
        execute_jobs(jobs, strength)
        assert_no_data_loss(before, paths, [job.source for job in jobs], flags["overwrite"])


@pytest.mark.parametrize("seed", range(10))
def test_landmarks_light_and_prepare_plans_cover_inputs_without_collision_or_data_loss(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    create_random_tree(rng)
    for _ in range(3):
        paths, _ = sample_arguments(rng)
        before = take_snapshot()
        overwrite = rng.random() < 0.5
        landmark_plan = plan_landmarks(paths, write_sidecars=True)
        light_options = LightOptions(preview=Path(rng.choice(DIRECTORIES)), overwrite=overwrite)
        light_plan = plan_light(paths, light_options, FACE_OPTIONS)
        plans = [landmark_plan, light_plan]
        with contextlib.suppress(UsageError):
            prepare_plan = plan_prepare(paths, PrepareOptions(Path("faces")), ())
            plans.append(prepare_plan)
            assert len(set(prepare_plan.pending.values())) == len(prepare_plan.pending)
        for plan in plans:
            assert_plans_cover_inputs(paths, [plan])
        sidecars = [resolve_parent(path) for path in landmark_plan.pending.values() if path]
        assert len(set(sidecars)) == len(sidecars)
        assert not set(sidecars) & set(before)
        execute_jobs(light_plan.pending.values(), 1)
        assert_no_data_loss(before, paths, [item.path for item in light_plan.pending], overwrite)
