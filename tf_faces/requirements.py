"""What the inference-only install includes and omits. As a program, it prints that install's requirements file.

It imports only the standard library, because it runs before any dependency is installed.
"""

import importlib.metadata
import importlib.util
import re

# The distributions in setup.cfg's `install_requires` that only training, evaluation and export need, each with its
# top-level module. Every other requirement is part of the inference-only install.
FULL_INSTALL_MODULES = {
    "embreex": "embreex",
    "huggingface-hub": "huggingface_hub",
    "keras": "keras",
    "safetensors": "safetensors",
    "scikit-image": "skimage",
    "scipy": "scipy",
    "tensorboard": "tensorboard",
    "tensorflow": "tensorflow",
}
_UI_EXTRA_MARKER = '; extra == "ui"'


def list_inference_requirements(requirements: list[str]) -> list[str]:
    """Return the base requirements that are not in FULL_INSTALL_MODULES, and those of the `ui` extra.

    Args:
        requirements: The Requires-Dist entries of the package's metadata.
    """
    selected_requirements = []
    for requirement in requirements:
        name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
        base_requirement = requirement.removesuffix(_UI_EXTRA_MARKER)
        if name not in FULL_INSTALL_MODULES and "extra ==" not in base_requirement:
            selected_requirements.append(base_requirement)
    return selected_requirements


def find_missing_framework() -> str | None:
    """Return "tensorflow" or "keras" if that module is not installed, else None. It imports neither."""
    return next((name for name in ("tensorflow", "keras") if not importlib.util.find_spec(name)), None)


def require_module(module_name: str, feature: str) -> None:
    """Raise ModuleNotFoundError, with a message that names `feature`, if `module_name` is not installed."""
    if not importlib.util.find_spec(module_name):
        raise ModuleNotFoundError(format_install_hint(feature, module_name), name=module_name)


def format_install_hint(feature: str, module_name: str) -> str:
    """Return the one-line message for a `feature` that needs the missing module `module_name`."""
    return (
        f"{feature} needs {module_name}, which the inference-only install omits; "
        "for the full install, run `pip install .` in a clone of tf-faces"
    )


if __name__ == "__main__":
    print("\n".join(list_inference_requirements(importlib.metadata.requires("tf-faces") or [])))
