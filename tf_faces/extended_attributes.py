"""The `user.*` extended attributes in which Linux file managers store tags, ratings and comments."""

import logging
import os
import re
from pathlib import Path

_LOGGER = logging.getLogger(__name__)
# These describe or contain the file's bytes, so they are wrong for any file that is derived from it.
_CONTENT_ATTRIBUTES = re.compile(r"checksum|shatag|mime_type|thumbnail|ResourceFork|com\.dropbox", re.IGNORECASE)


def read_user_attributes(path: Path) -> dict[str, bytes]:
    """Return the attributes by name; empty if the platform or the file system has none."""
    try:
        names = [name for name in os.listxattr(path) if name.startswith("user.")]
        return {name: os.getxattr(path, name) for name in names if not _CONTENT_ATTRIBUTES.search(name)}
    except (OSError, AttributeError):  # fmt: skip
        return {}


def copy_user_attributes(source: Path, destination: Path) -> None:
    """Copy the attributes of `source`, and log a warning for each one that `destination` rejects."""
    for name, value in read_user_attributes(source).items():
        try:
            os.setxattr(destination, name, value)
        except OSError as error:
            _LOGGER.warning("%s: extended attribute %s was not copied: %s", source, name, error.strerror)
