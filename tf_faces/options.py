"""Fields of the configuration classes. Each has a help text, from which the command line defines a flag."""

import dataclasses
from typing import Any

from tf_faces.errors import UsageError


def option(
    default: Any,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    minimum: float | None = None,
    maximum: float | None = None,
) -> Any:
    """Declare a field of an `Options` subclass, as `dataclasses.field` does.

    Args:
        default: The default value.
        help: The text that `--help` prints for the flag.
        choices: The valid values; empty if any value is valid.
        minimum: The inclusive lower bound, if there is one.
        maximum: The inclusive upper bound, if there is one.

    Returns:
        The dataclass field.
    """
    metadata = {"help": help, "choices": choices, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Options:
    """Base class that raises UsageError for a value outside its field's choices or range."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if requirement := _find_violated_requirement(field, value):
                raise UsageError(f"{field.name} must be {requirement}; received {field.name}={value!r}")


def _find_violated_requirement(field: dataclasses.Field, value: Any) -> str | None:
    choices = field.metadata["choices"]
    minimum = field.metadata["minimum"]
    maximum = field.metadata["maximum"]
    if choices and value not in choices:
        return f"one of {', '.join(choices)}"
    # The comparisons are negated so that NaN is rejected.
    if minimum is not None and not value >= minimum:
        return f"at least {minimum}"
    if maximum is not None and not value <= maximum:
        return f"at most {maximum}"
    return None
