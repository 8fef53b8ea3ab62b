"""The errors that users can act on. Each message is one line that gives the cause."""

import contextlib
from collections.abc import Iterator


class InputError(Exception):
    """A photo, video, landmark file, model or data directory cannot be used."""


class UsageError(ValueError):
    """An option has an invalid value, or two options contradict each other."""


@contextlib.contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Prepend `prefix`, usually a file name, to the message of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from error
