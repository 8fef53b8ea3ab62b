"""The files and directories that a directory scan excludes: application packages, previews, trash and hidden ones."""

import fnmatch
import re
import stat
from pathlib import Path

from tf_faces.files import get_file_status, is_file

# Case-insensitive glob patterns for directory names, by the description that the user is shown.
_DIRECTORY_PATTERNS = {
    "an application package": (
        "*.photoslibrary|*.photolibrary|*.migratedphotolibrary|*.aplibrary|*.migratedaplibrary|*.apvault|iPhoto Library"
        "|Photo Booth Library|*.imovielibrary|*.imovieproject|*.theater|*.rcproject|*.fcpbundle|*.tvlibrary"
        "|*.musiclibrary|*.lrlibrary|*.cocatalog|*.eip|*.app|*.appex|*.bundle|*.framework|*.plugin|*.lrplugin|*.rtfd"
        "|*.pages|*.key|*.numbers|*.pxd|*.xcassets|*.screenflow|*.sparsebundle"
    ),
    "a preview or cache directory": (
        "*.lrdata|*.lrcat-data|*.fcpcache|@eaDir|@__thumb|@Transcode|__MACOSX|CaptureOne|CacheClip"
        "|Adobe Premiere Pro * Previews|THMBNL"
    ),
    "a trash directory": "$RECYCLE.BIN|RECYCLER|#recycle|@Recycle|Network Trash Folder",
    "a system or snapshot directory": (
        "System Volume Information|lost+found|#snapshot|@Recently-Snapshot|@sharesnap|~snapshot|Backups.backupdb"
    ),
}
_DIRECTORY_EXPRESSIONS = {
    description: re.compile("|".join(map(fnmatch.translate, patterns.split("|"))), re.IGNORECASE)
    for description, patterns in _DIRECTORY_PATTERNS.items()
}
# Files that identify a directory whatever its name is: a macOS bundle, and https://bford.info/cachedir/.
_MARKER_FILES = {"Contents/Info.plist": "an application package", "CACHEDIR.TAG": "a preview or cache directory"}


def describe_managed_directory(directory: Path) -> str | None:
    """Return a description if an application or the operating system manages `directory`, and otherwise None."""
    for description, expression in _DIRECTORY_EXPRESSIONS.items():
        if expression.match(directory.name):
            return description
    return next((description for marker, description in _MARKER_FILES.items() if is_file(directory / marker)), None)


def is_hidden(path: Path) -> bool:
    """Whether `path` has a leading dot, the hidden attribute of Windows, or the hidden flag of macOS."""
    status = get_file_status(path)
    return bool(
        path.name.startswith(".")
        or getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
        or getattr(status, "st_flags", 0) & stat.UF_HIDDEN
    )


def read_hidden_names(directory: Path) -> set[str]:
    """Return the names in `directory`'s `.hidden` file, which Linux file managers do not display."""
    listing = directory / ".hidden"
    try:
        return set(listing.read_text("utf-8", "surrogateescape").splitlines()) if is_file(listing) else set()
    except OSError:
        return set()
