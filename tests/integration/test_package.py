import ast
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tf_faces.errors import InputError
from tf_faces.synthesis import face_model

# From the top. A module may import only from its own layer and from those below it.
LAYERS = [
    ("__main__",),
    ("cli",),
    ("web",),
    ("__init__", "api", "models", "losses"),
    ("jobs",),
    ("evaluation",),
    ("training",),
    ("synthesis",),
    ("export",),
    ("papers",),
    ("networks",),
    ("inference",),
    ("detection",),
    ("runtime",),
    ("geometry",),
    ("media",),
    ("requirements",),
    ("errors", "exclusions", "extended_attributes", "files", "locks", "options", "workers"),
]
LAYER_INDEXES = {name: index for index, layer in enumerate(LAYERS) for name in layer}
OFFLINE = """
import sys

def reject_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"used the network: {arguments}")

sys.addaudithook(reject_network)
"""


def list_imports(root):
    """Yield (the top-level name of the importing module, the imported module) for every import in the package."""
    for path in (root / "tf_faces").rglob("*.py"):
        importer = Path(path.relative_to(root / "tf_faces").parts[0]).stem
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((importer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((importer, f"{node.module}.{alias.name}") for alias in node.names)


def test_package_import_does_not_load_numpy(python):
    assert "numpy" not in python("-X", "importtime", "-c", "import tf_faces").stderr


def test_imports_point_down(root):
    upward_imports = [
        (importer, module)
        for importer, module in list_imports(root)
        if module.startswith("tf_faces.")
        and not module.endswith("__version__")
        and LAYER_INDEXES[module.split(".")[1]] < LAYER_INDEXES[importer]
    ]
    assert upward_imports == []


def test_inference_and_lower_layers_import_no_framework(root):
    framework_imports = [
        (importer, module)
        for importer, module in list_imports(root)
        if LAYER_INDEXES[importer] >= LAYER_INDEXES["inference"]
        and module.split(".")[0] in ("keras", "tensorflow", "jax")
    ]
    assert framework_imports == []


def test_photo_commands_load_no_synthesis_and_no_keras(python):
    process = python("-X", "importtime", "-c", "import tf_faces.api, tf_faces.jobs.remove_batch, tf_faces.jobs.light")
    assert "tf_faces.inference" in process.stderr
    assert not re.search(r"tf_faces\.synthesis|\| +keras\n", process.stderr)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_without_network_tensorflow_or_home_directory(
    tmp_path, root, example, python, remover, shadowed, source
):
    copy = tmp_path / "copy"
    site = tmp_path / "site"
    listed = subprocess.run(["git", "ls-files", "-co", "--exclude-standard"], cwd=root, capture_output=True, text=True)
    for name in listed.stdout.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, copy / name)
    pip = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
    if source == "wheel":
        python("-m", "pip", "wheel", *pip, f"--wheel-dir={tmp_path}", copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m."],
        ):
            subprocess.run(["git", *command], cwd=copy, check=True, capture_output=True)
        package = f"git+{copy.as_uri()}"
    python("-m", "pip", "install", *pip, f"--target={site}", package)
    shutil.rmtree(copy)
    (site / "sitecustomize.py").write_text(OFFLINE)
    shutil.copy(example, tmp_path / "photo.png")
    (tmp_path / "file").touch()  # No directory can be made under it, not even by root.
    environment = {"PYTHONPATH": str(site), "HOME": str(tmp_path / "file"), "TF_FACES_CACHE": str(tmp_path / "file/x")}

    process = python("-X", "importtime", site / "bin/tf-faces", "remove", "photo.png", cwd=tmp_path, **environment)

    assert str(site) in python("-c", "import tf_faces; print(tf_faces.__file__)", cwd=tmp_path, **environment).stdout
    messages = [line for line in process.stderr.splitlines() if not line.startswith("import time")]
    assert messages == ["photo.png: wrote photo_deshadowed.png"]
    assert not re.search(r"\| +(tensorflow|keras)\n", process.stderr)
    np.testing.assert_array_equal(Image.open(tmp_path / "photo_deshadowed.png"), remover(shadowed))


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_in_docs_run(root, page, monkeypatch, shadowed):
    monkeypatch.chdir(root)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)), names)
    assert names["result"].sum() > shadowed.sum()


def test_readme_commands_run(root, tmp_path, monkeypatch, cli, shadowed, write_clip):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "holiday").mkdir()
    for name in ("photo.jpg", "holiday/beach.jpg"):
        Image.fromarray(shadowed).save(name)
    write_clip(tmp_path / "clip.mp4", [shadowed] * 3)
    lines = re.findall(r"^tf-faces (.*)", (root / "README.md").read_text(), re.MULTILINE)
    assert [cli(*shlex.split(line, comments=True)).returncode for line in lines] == [0] * 3
    written = ("photo_deshadowed.jpg", "fixed/holiday/beach.jpg", "fixed/clip.mp4", "previews/photo.jpg.light.png")
    assert all((tmp_path / name).is_file() for name in written)


def test_missing_embree_fails_only_rendering(data, monkeypatch, python):
    python("-c", "import sys; sys.modules['embreex'] = None; import tf_faces.synthesis.rendered_face_sampler")
    monkeypatch.setitem(sys.modules, "embreex", None)
    model = face_model.FaceModel(data / "ict_facekit")
    with pytest.raises(InputError, match="embreex"):
        model.render_view(model.neutral, 32)
