"""Training on a user's pairs."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tf_faces import models
from tf_faces.errors import InputError, UsageError
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.inference.model_source import load_generator_file
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo
from tf_faces.runtime.model_file import ModelFile
from tf_faces.training.pair_data import Pair, read_pairs, split_pairs
from tf_faces.training.pair_sampler import PairSampler

CROP_CONFIG = models.GeneratorConfig.named("compact")


def write_images(directory, images_by_name):
    for name, pixels in images_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_photo(Photo.from_array(np.ascontiguousarray(pixels)), directory / name)
    return directory


@pytest.mark.parametrize(
    ("input_name", "target_name"), [("1.tif", "1.tif"), ("1.heic", "1.png"), ("1.webp", "1.bmp"), ("1.JPG", "1.avif")]
)
def test_pair_in_any_format_without_landmarks_gives_aligned_crops(tmp_path, shadowed, clean, input_name, target_name):
    write_images(tmp_path, {f"input/{input_name}": shadowed, f"gt/{target_name}": clean})
    (pair,) = read_pairs([tmp_path])
    example = PairSampler([pair], CROP_CONFIG).create_example(pair)
    crop = CROP_CONFIG.get_crop(pair.landmarks, snap_to_pixels=False)
    for actual, pixels in ((example.shadowed, shadowed), (example.clean, clean)):
        assert np.abs(actual - read_crop(Photo.from_array(pixels), crop, CROP_CONFIG.size)).mean() < 0.02
    np.testing.assert_allclose(example.landmarks, crop.to_crop(pair.landmarks), atol=1e-3)
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == sorted([input_name, target_name])


def test_pair_sampler_transforms_both_photos_and_the_landmarks_alike(tmp_path, landmarks):
    pixels = np.zeros((300, 300, 3), np.uint8)
    x, y = np.rint(landmarks[30]).astype(int)  # The tip of the nose, which a mirror maps to itself.
    pixels[y - 3 : y + 3, x - 3 : x + 3] = 255
    write_images(tmp_path, {"input/1.png": pixels, "gt/1.png": pixels})
    np.save(tmp_path / "input/1.npy", landmarks)
    examples = PairSampler(read_pairs([tmp_path]), CROP_CONFIG)(np.random.default_rng(0), 12)
    assert len({example.landmarks.tobytes() for example in examples}) == 12
    for example in examples:
        np.testing.assert_array_equal(example.shadowed, example.clean)
        centre = np.argwhere(example.clean[..., 0] > 0.5).mean(axis=0)[::-1] + 0.5
        np.testing.assert_allclose(centre, example.landmarks[30] * CROP_CONFIG.size, atol=1)


def test_read_pairs_prefers_a_landmark_file(tmp_path, shadowed, clean, landmarks):
    write_images(tmp_path, {"input/1.png": shadowed, "gt/1.png": clean})
    np.save(tmp_path / "input/1.npy", landmarks + 5)
    np.testing.assert_array_equal(read_pairs([tmp_path])[0].landmarks, landmarks + 5)


def test_read_pairs_searches_the_ground_truth_and_names_what_it_skips(tmp_path, clean, landmarks, caplog):
    black = np.zeros_like(clean)
    write_images(tmp_path, {"input/1.png": black, "gt/1.png": clean, "input/2.png": black, "gt/2.png": black})
    (tmp_path / "input/3.nef").touch()
    (tmp_path / "input/._1.png").touch()
    (pair,) = read_pairs([tmp_path])
    np.testing.assert_allclose(pair.landmarks, landmarks, atol=0.1)
    assert [Path(message.split(": ")[0]).name for message in caplog.messages] == ["3.nef", "2.png"]


@pytest.mark.parametrize(
    ("heights", "message"),
    [
        ({"input/1.png": 40, "gt/1.png": 30}, r"input.1.png is 50x40, but its ground truth .*gt.1.png is 50x30"),
        ({"input/a/1.png": 40, "gt/b/1.png": 40}, r"gt.a.1.png is missing"),
        ({"input/1.png": 40, "gt/1.tif": 40, "gt/1.jpg": 40}, "must have one ground truth"),
        ({"input/1.png": 40}, "gt: no such directory"),
        ({"input/1.png": 40, "gt/1.png": 40}, "no face was found in any pair"),
    ],
)
def test_read_pairs_names_a_mismatch(tmp_path, heights, message):
    write_images(tmp_path, {name: np.zeros((height, 50, 3), np.uint8) for name, height in heights.items()})
    with pytest.raises(InputError, match=message):
        read_pairs([tmp_path])


def test_read_pairs_compares_upright_sizes(tmp_path, shadowed, clean):
    write_images(tmp_path, {"gt/1.png": clean[:280]})
    (tmp_path / "input").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(shadowed[:280])).save(tmp_path / "input/1.jpg", exif=exif)
    assert len(read_pairs([tmp_path])) == 1


@pytest.mark.parametrize(("directory_count", "shares_directories"), [(1, True), (2, True), (5, False), (10, False)])
def test_split_pairs_holds_out_entire_photos_or_directories(landmarks, directory_count, shares_directories):
    paths = [Path(f"input/{index % directory_count}/{index}.png") for index in range(30)]
    pairs = [Pair(path, path, landmarks) for path in paths * 2]  # Two faces in each photo.
    training, held_out = ({pair.input_path for pair in subset} for subset in split_pairs(pairs, 0.2))
    assert (len(training), len(held_out)) == (24, 6)
    assert bool({path.parent for path in training} & {path.parent for path in held_out}) == shares_directories


def test_split_pairs_rejects_a_single_pair(pairs):
    with pytest.raises(UsageError, match="--held_out_fraction=0"):
        split_pairs(read_pairs([pairs]), 0.2)


def test_shadow_dataset_takes_one_directory_as_a_string(pairs):
    actual, expected = (next(iter(models.shadow_dataset(CROP_CONFIG, pairs=value))) for value in (str(pairs), [pairs]))
    np.testing.assert_array_equal(actual["image"], expected["image"])


def test_finetune_flag_file_lowers_the_held_out_error(tmp_path, root, clean, cli):
    tinted = clean.copy()
    tinted[:, 150:, 1] //= 2
    images = {"input/1.tif": tinted, "gt/1.tif": clean, "input/2.png": tinted[:, ::-1], "gt/2.png": clean[:, ::-1]}
    flags = [f"--flagfile={root}/flags/finetune.flags", f"--paired_data={write_images(tmp_path / 'pairs', images)}"]
    completed = cli("train", *flags, "--steps=6", "--batch_size=2", f"--run_dir={tmp_path}/run")
    assert completed.returncode == 0, completed.stderr
    assert "step 0: saved, held_out/error" in completed.stdout
    bundled = load_generator_file("compact")
    best = ModelFile.load(tmp_path / "run/best.npz")
    assert best.config == bundled.config
    assert best.compute_digest() == ModelFile.load(tmp_path / "run/last.npz").compute_digest()
    assert best.compute_digest() != bundled.compute_digest()


def test_finetuning_keeps_the_initial_config_and_the_best_weights(tmp_path, clean, cli):
    """The targets are white for training and black for validation, so the initial weights are the best."""
    white = np.full_like(clean, 255)
    images = {"input/1.png": clean, "input/2.png": clean, "gt/1.png": white, "gt/2.png": white}
    pairs = write_images(tmp_path / "pairs", images)
    _, (held_out_pair,) = split_pairs(read_pairs([pairs]), 0.5)
    write_photo(Photo.from_array(0 * white), held_out_pair.target_path)
    initial = models.Generator.create(models.GeneratorConfig("paper", False, size=32, margin=1.5, map_size=4))
    initial.save_to_preset(tmp_path / "initial.npz")
    flags = [f"--paired_data={pairs}", "--held_out_fraction=0.5", f"--run_dir={tmp_path}/run"]
    flags += ["--alpha_perceptual=0", "--alpha_adversarial=0", "--batch_size=2", "--learning_rate=0.01", "--steps=1"]
    completed = cli("train", *flags, f"--start_from={tmp_path}/initial.npz", "--sharing")
    assert (completed.returncode, "with sharing=False; received sharing=True" in completed.stderr) == (2, True)
    completed = cli("train", *flags, f"--start_from={tmp_path}/initial.npz")
    assert completed.returncode == 0, completed.stderr
    assert ModelFile.load(tmp_path / "run/best.npz").compute_digest() == initial.to_file().compute_digest()

    completed = cli("train", *flags)  # Resuming needs no --start_from.
    assert completed.returncode == 0, completed.stderr
    assert ModelFile.load(tmp_path / "run/last.npz").config == initial.get_config()
