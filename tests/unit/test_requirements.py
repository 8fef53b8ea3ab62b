import configparser
import importlib.metadata
import re

from tf_faces.requirements import FULL_INSTALL_MODULES, list_inference_requirements


def test_list_inference_requirements_keeps_base_and_ui_requirements():
    requirements = [
        "av<20,>=19.2",
        'embreex>=4.4; platform_machine != "aarch64"',
        "pyvips[binary]>=3.2",
        'colorama; os_name == "nt"',
        "tensorflow<2.23,>=2.22",
        'uvicorn<1,>=0.59; extra == "ui"',
        'uvicorn<1,>=0.59; extra == "test"',
        'torch; extra == "fan"',
    ]
    expected = ["av<20,>=19.2", "pyvips[binary]>=3.2", 'colorama; os_name == "nt"', "uvicorn<1,>=0.59"]
    assert list_inference_requirements(requirements) == expected


def test_full_install_modules_match_setup_cfg(root):
    config = configparser.ConfigParser()
    config.read(root / "setup.cfg")
    assert set(FULL_INSTALL_MODULES) <= set(
        re.findall(r"^[\w.-]+", config["options"]["install_requires"], re.MULTILINE)
    )
    for distribution, module_name in FULL_INSTALL_MODULES.items():
        assert module_name in {path.parts[0] for path in importlib.metadata.files(distribution)}


def test_dockerfile_uses_the_project_python_version(root):
    versions = re.findall(r"^FROM python:([\d.]+)", (root / "Dockerfile").read_text(), re.MULTILINE)
    assert set(versions) == {(root / ".python-version").read_text().strip()}
