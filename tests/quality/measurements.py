"""Measurements of the bundled models on real data. Each function returns a dict of figures."""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np
from scipy.special import ndtr

import tf_faces
from tf_faces.evaluation.metrics import compute_psnr
from tf_faces.geometry.head import estimate_person_mask
from tf_faces.geometry.landmarks import add_forehead, compute_face_size
from tf_faces.geometry.maps import draw_hull_mask


def read_rgb(path):
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def read_face(path):
    return read_rgb(path), np.load(path.with_suffix(".npy"))


def run_eval(cli, *flags):
    with tempfile.TemporaryDirectory() as directory:
        process = cli("eval", *flags, f"--output={directory}")
    assert process.returncode == 0, process.stderr
    (summary,) = json.loads(process.stdout).values()
    return summary


def measure_wild(data, cli):
    summary = run_eval(cli, f"--wild={data}/wild/val")
    return {
        "cast_corrected": summary["cast"]["treated"],
        "ordinary_harmed": summary["clean/large"]["harmed"] + summary["clean/fairface"]["harmed"],
        "hard_harmed": summary["clean/hard"]["harmed"],
        "no_face": sum(counts["no_face"] for counts in summary.values()),
    }


def measure_ucb(data, cli):
    targets = [read_rgb(path) for path in (data / "ucb/gt").rglob("*.png")]
    unchanged_count = sum(np.array_equal(tf_faces.remove_shadows(image), image) for image in targets)
    return run_eval(cli, f"--pairs={data}/ucb") | {"targets_unchanged": unchanged_count}


def measure_detection(data, cli):
    errors = []
    for path in (data / "ucb/input").rglob("*.png"):
        (face,) = tf_faces.find_faces(path)
        expected = np.load(path.with_suffix(".npy"))
        errors.append(np.linalg.norm(face.landmarks - expected, axis=1).mean() / compute_face_size(expected))
    found_count = sum(bool(tf_faces.find_faces(path)) for path in (data / "cases/undetected").glob("*.jpg"))
    return {"landmark_error": np.mean(errors), "deep_shadow_faces": found_count}


def measure_skin_colour(data, cli):
    """Shadow-free faces, as they are and under dim and coloured light."""
    figures = {}
    for name, path in (("london", "faces/val/london"), ("classroom", "photos/classroom_in_tanzania.jpg")):
        summary = run_eval(cli, f"--clean={data}/{path}")
        lights = [summary[light] for light in ("as_is", "minus_2_ev", "blue", "magenta", "tungsten")]
        figures[f"{name}_faces"] = min(light["faces"] for light in lights)
        figures[f"{name}_delta_e"] = max(light["worst_delta_e"] for light in lights)
    return figures


def draw_vitiligo(rng, image, landmarks):
    """Draw it as training never does: as blots along random walks, recoloured in CIELAB."""
    face_size = compute_face_size(landmarks)
    patches = np.zeros(image.shape[:2], np.uint8)
    for start in landmarks[rng.integers(68, size=rng.integers(2, 24))]:
        for point in start + np.cumsum(rng.normal(0, face_size / 45, (50, 2)), axis=0):
            cv2.circle(patches, point.astype(int).tolist(), int(face_size * rng.uniform(0.01, 0.045)), 1, -1)
    skin_mask = draw_hull_mask(add_forehead(landmarks), image.shape)
    for opening in (slice(36, 42), slice(42, 48), slice(60, 68)):
        skin_mask *= 1 - draw_hull_mask(landmarks[opening], image.shape)
    mask = cv2.GaussianBlur(patches * skin_mask, (0, 0), face_size / 200)[..., None]
    lab = cv2.cvtColor(image / np.float32(255), cv2.COLOR_RGB2Lab)
    depigmented = lab * (1.15, 0.4, 0.4) + (rng.uniform(14, 28), rng.uniform(6, 12), rng.uniform(5, 11))
    blended = (lab + (depigmented - lab) * mask).astype(np.float32)
    return np.rint(255 * cv2.cvtColor(blended, cv2.COLOR_Lab2RGB)).astype(np.uint8)


def measure_vitiligo(data, cli):
    """Synthetic vitiligo on the 120 darkest large faces: how many change, and the contrast that fill light keeps."""

    def compute_contrast(original, patched):
        return np.log((patched[..., 1] + 5.0) / (original[..., 1] + 5.0))

    faces = [read_face(path) for path in sorted((data / "wild/val/clean/large").glob("*.jpg"))]
    faces.sort(key=lambda face: np.median(face[0][draw_hull_mask(face[1], face[0].shape) > 0]))
    rng = np.random.default_rng(0)
    changed_count = 0
    contrast_ratios = []
    for index, (image, landmarks) in enumerate(faces[:120]):
        patched = draw_vitiligo(rng, image, landmarks)
        changed_count += not np.array_equal(tf_faces.remove_shadows(patched, landmarks=landmarks), patched)
        if index % 4:
            continue
        before = compute_contrast(image, patched)
        after = compute_contrast(*(tf_faces.remove_shadows(x, fill=1, landmarks=landmarks) for x in (image, patched)))
        face_mask = draw_hull_mask(landmarks, image.shape) > 0
        patch_mask = face_mask & (before > 0.2)
        remaining_contrast = after[patch_mask].mean() - after[face_mask & (before < 0.02)].mean()
        contrast_ratios.append(remaining_contrast / before[patch_mask].mean())
    return {
        "changed": changed_count,
        "fill_contrast_median": np.median(contrast_ratios),
        "fill_contrast_p10": np.percentile(contrast_ratios, 10),
    }


def measure_fill_on_lit_skin(data, cli):
    """The fraction of faces whose brightest quarter moves by at most 2 ΔE, in the worst third by skin tone."""
    rows = []
    for path in sorted((data / "wild/val/clean").rglob("*.jpg"))[::6]:
        image, landmarks = read_face(path)
        face_mask = draw_hull_mask(landmarks, image.shape) > 0
        result = tf_faces.remove_shadows(image, 0, fill=1, landmarks=landmarks)
        before, after = (
            cv2.cvtColor(x[face_mask][None] / np.float32(255), cv2.COLOR_RGB2Lab)[0] for x in (image, result)
        )
        is_bright = before[:, 0] >= np.percentile(before[:, 0], 75)
        rows.append((before[is_bright, 0].mean(), np.linalg.norm(after - before, axis=1)[is_bright].mean() <= 2))
    return {"unchanged_fraction": min(third[:, 1].mean() for third in np.array_split(np.array(sorted(rows)), 3))}


def convert_to_lab(image):
    return cv2.cvtColor(image / np.float32(255), cv2.COLOR_RGB2Lab)


def draw_skin_mask(landmarks, shape):
    """The face without its brows, eyes and lips."""
    size = max(3, round(compute_face_size(landmarks) / 16))
    features = sum(draw_hull_mask(landmarks[part], shape) for part in np.s_[17:22, 22:27, 36:42, 42:48, 48:60])
    mask = draw_hull_mask(landmarks, shape) * (features == 0)
    return cv2.erode(mask, np.ones((size, size), np.uint8)) > 0


def score_fill(image, result, landmarks):
    """Return the ratio of the skin's log contrast after and before, and the filled skin's hue error in degrees."""
    is_skin = draw_skin_mask(landmarks, image.shape)
    sigma = compute_face_size(landmarks) / 30
    before, after = (cv2.GaussianBlur(x[..., 1] + np.float32(5), (0, 0), sigma)[is_skin] for x in (image, result))
    contrasts = [np.log(np.percentile(x, 80) / np.percentile(x, 10)) for x in (before, after)]
    lit_rows = (before > np.percentile(before, 60)) & (before < np.percentile(before, 90))
    shaded_rows = before < np.percentile(before, 30)
    lit_hue, filled_hue = (
        np.median(convert_to_lab(x)[is_skin][rows, 1:], axis=0) @ (1, 1j)
        for x, rows in ((image, lit_rows), (result, shaded_rows))
    )
    return contrasts[1] / contrasts[0], abs(np.angle(filled_hue * np.conj(lit_hue), deg=True))


def measure_fill_on_real_light(data, cli):
    def apply_fill(pattern, step):
        for image, landmarks in map(read_face, sorted(data.glob(pattern))[::step]):
            yield image, tf_faces.remove_shadows(image, fill=1, landmarks=landmarks), landmarks

    contrast_ratios, hue_errors = np.transpose([score_fill(*face) for face in apply_fill("wild/val/harsh/*.jpg", 1)])
    clean_changes = [
        np.linalg.norm(convert_to_lab(result) - convert_to_lab(image), axis=2)[
            draw_skin_mask(points, image.shape)
        ].mean()
        for image, result, points in apply_fill("wild/val/clean/large/*.jpg", 4)
    ]
    return {
        "softened_fraction": np.mean(contrast_ratios <= 2 / 3),
        "hue_within_8_degrees": np.mean(hue_errors <= 8),
        "clean_median_delta_e": np.median(clean_changes),
    }


def score_cast_shadow(image, result, landmarks):
    """Measure what must not change.

    Returns:
        The ΔE by which the result's median skin colour leaves the CIELAB box between the input's lit and shaded skin,
        and the mean absolute log gain on the background and where a hat is: above the lower forehead.
    """
    is_skin = draw_skin_mask(landmarks, image.shape)
    before = convert_to_lab(image)[is_skin]
    threshold, _ = cv2.threshold(before[:, 0].astype(np.uint8), 0, 1, cv2.THRESH_OTSU)
    is_lit = before[:, 0] >= threshold + 1
    shaded, lit = (np.median(before[rows], axis=0) for rows in (~is_lit, is_lit))
    median = np.median(convert_to_lab(result)[is_skin], axis=0)
    distance = np.linalg.norm(median - median.clip(np.minimum(shaded, lit), np.maximum(shaded, lit)))

    log_gain = np.abs(np.log((result[..., 1] + 5.0) / (image[..., 1] + 5.0)))
    face_size = compute_face_size(landmarks)
    is_near_head = cv2.GaussianBlur(estimate_person_mask(landmarks, image.shape), (0, 0), face_size / 20) > 0.05
    brows = landmarks[17:27]
    is_hat = draw_hull_mask(np.r_[brows - (0, 0.2 * face_size), brows - (0, 0.5 * face_size)], image.shape) > 0
    return distance, *(log_gain[mask].mean() if mask.any() else 0 for mask in (~is_near_head, is_hat))


def measure_cast_shadows(data, cli):
    def score_photo(image, landmarks):
        return score_cast_shadow(image, tf_faces.remove_shadows(image, landmarks=landmarks), landmarks)

    faces = [read_face(path) for path in sorted(data.glob("wild/val/cast/*.jpg"))]
    faces += [(read_rgb(path), tf_faces.find_faces(path)[0].landmarks) for path in data.glob("cases/clipped_sun_*.jpg")]
    distances, background_gains, hat_gains = np.transpose([score_photo(*face) for face in faces])
    return {
        "skin_beyond_3_delta_e": int((distances > 3).sum()),
        "worst_skin_delta_e": distances.max(),
        "background_over_3_percent": int((background_gains > 0.03).sum()),
        "hat_over_3_percent": int((hat_gains > 0.03).sum()),
    }


def measure_fill_on_yale(data, cli):
    """Yale's camera is linear, so its lights add up. The target is the mean of four lamps near the camera."""
    landmarks = np.load(data / "yale_b/landmarks.npy")
    errors = []
    for person in sorted((data / "yale_b").glob("yaleB*"))[:6]:
        lamps = {path.stem.split("P00")[1]: cv2.imread(str(path), 0) / 255 for path in person.glob("*P00A[+-]*")}
        frontal = np.mean([lamps[name] for name in ("A+000E+20", "A+000E-20", "A+025E+00", "A-025E+00")], axis=0)
        lateral = lamps["A+050E+00"] + 0.2 * frontal
        target, harsh = ((0.6 * x / np.percentile(x, 97)).clip(0, 1) ** (1 / 2.2) for x in (frontal, lateral))
        images = (harsh, tf_faces.remove_shadows(harsh, 0, fill=1, landmarks=landmarks))
        errors.append([np.log((image + 0.02) / (target + 0.02)).std() for image in images])
    input_error, result_error = np.mean(errors, axis=0)
    return {"error_ratio": result_error / input_error}


def measure_edge(data, cli):
    """The line that a hard, level shadow edge leaves on a large face: the range of the high-pass log error by row."""
    contrasts = []
    for path in sorted((data / "highres/val").glob("*.jpg"))[::2]:
        image, landmarks = read_face(path)
        row = round(landmarks[29, 1])
        transmittance = 0.5 + 0.5 * ndtr((np.arange(len(image)) - row) / 2.5)
        shadowed = np.rint(image * transmittance[:, None, None]).astype(np.uint8)
        result = tf_faces.remove_shadows(shadowed, landmarks=landmarks, force=True)
        region = np.s_[row - 40 : row + 40, round(landmarks[36, 0]) : round(landmarks[45, 0]), 1]
        profile = np.log((result[region] + 5.0) / (image[region] + 5.0)).mean(axis=1, keepdims=True)
        contrasts.append(np.ptp(profile - cv2.GaussianBlur(profile, (0, 0), 10)))
    return {"line_contrast": np.median(contrasts)}


def measure_video(data, cli):
    summary = run_eval(cli, f"--clips={data}/video/lbax4n.mpg", "--clip_frames=40")
    video = summary["steadying"]
    frame_by_frame = summary["frame_by_frame"]
    figures = {f"{name}_over_frame_by_frame": video[name] - frame_by_frame[name] for name in ("psnr", "auc", "flicker")}
    figures["frame_by_frame_psnr_gain"] = frame_by_frame["psnr"] - summary["untouched"]["psnr"]
    figures["clean_clips_unchanged"] = 0
    with tempfile.TemporaryDirectory() as directory:
        for name in ("lbbc2a.mpg", "brother.mkv"):  # Talking, and a hand that crosses the face.
            source = data / "video" / name
            tf_faces.remove_shadows_from_file(source, Path(directory, name))
            figures["clean_clips_unchanged"] += Path(directory, name).read_bytes() == source.read_bytes()
    return figures


def measure_lighting(data, cli):
    figures = {}
    for model in ("lighting_head", "lighting"):
        summary = run_eval(cli, f"--yale={data}/yale_b", f"--model={model}")
        figures[f"{model}_lights"] = len(summary["by_light"])
        figures[f"{model}_top1"] = summary["q"]["top1"]
        figures[f"{model}_degrees"] = summary["median_degrees"]
    flags = [f"--rendered={data}/faces/val", f"--face_model={data}/ict_facekit", f"--environments={data}/hdri"]
    summary = run_eval(cli, *flags)
    figures["worst_error_over_least_squares"] = max(
        errors[name] / summary["least_squares"]["by_skin"][tone][name]
        for tone, errors in summary["model"]["by_skin"].items()
        for name in ("shading_error", "colour_degrees", "ambient_error")
    )
    return figures


def measure_export(data, cli, step=4):
    """Compare the graph of the SavedModel's `photo` with the library, given the same landmarks."""
    import tensorflow as tf

    from tf_faces.export.face_signature import FacePipeline
    from tf_faces.export.photo_signature import correct_photo
    from tf_faces.models import from_preset
    from tf_faces.networks.postprocessing import PostProcessor

    pipeline = FacePipeline(None, from_preset("gate"), from_preset("compact"), PostProcessor(from_preset("refiner")))
    pipeline.freeze()

    @tf.function(input_signature=[tf.TensorSpec((None, None, 3), tf.uint8), tf.TensorSpec((1, 68, 2))], autograph=False)
    def run_graph(photo, landmarks):
        inputs = {"photo": photo, "strength": tf.constant(1.0), "fill": tf.constant(0.0), "force": tf.constant(False)}
        return correct_photo(pipeline, inputs, landmarks, tf.constant([True]))["photo"]

    figures = {}
    for name, pattern in (("ucb", "ucb/input/**/*.png"), ("wild", "wild/val/cast/*.jpg")):
        scores = []
        for image, landmarks in map(read_face, sorted(data.glob(pattern))[::step]):
            expected = tf_faces.remove_shadows(image, landmarks=landmarks)
            actual = run_graph(image, landmarks[None].astype(np.float32)).numpy()
            if (expected != image).any() or (actual != image).any():
                scores.append(compute_psnr(actual, expected))
        figures[f"{name}_changed"] = len(scores)
        figures[f"{name}_fraction_within_42_db"] = np.mean(np.array(scores) >= 42)
        figures[f"{name}_median_psnr"] = np.median(scores)
        figures[f"{name}_worst_psnr"] = min(scores)
    return figures
