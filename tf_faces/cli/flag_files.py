"""Reading `--flagfile` files as text editors save them.

absl would parse a byte order mark as an argument. `shlex` does not fit either: in absl's format an unquoted value may
contain spaces, apostrophes and backslashes.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tf_faces.errors import UsageError
from tf_faces.files import resolve_path

_QUOTE_PAIRS = ('""', "''", "“”", "‘’")
_QUOTED = "|".join(f"{opening}[^{closing}]*{closing}" for opening, closing in map(tuple, _QUOTE_PAIRS))
_QUOTED_VALUE = re.compile(rf"\s*(?:{_QUOTED})(?:,?(?:{_QUOTED}))*(?=\s|$)")
_FLAG = re.compile(r"(--?[A-Za-z_][\w-]*)(?:(\s*=)|(?=\s|$))")
_COMMENT = r"#|//(?![^\s/]+/)|\\$"  # `//server/share` is a path. A final backslash continues a shell command.
_VALUE_END = re.compile(rf"\s+(?:{_COMMENT}|--[A-Za-z])|$")


def expand_flag_files(arguments: Iterable[str], open_paths: tuple[Path, ...] = ()) -> Iterator[str]:
    """Replace each `--flagfile` argument with the arguments in its file, recursively.

    Args:
        arguments: Command-line arguments. Those after `--` are not expanded.
        open_paths: The resolved paths of the files that are being expanded. They are skipped, to break cycles.

    Yields:
        The expanded arguments, in order.
    """
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            yield from (argument, *remaining)
            return
        match = re.fullmatch(r"--?flagfile(?:=(.*))?", argument, re.DOTALL)
        if not match:
            yield argument
            continue
        filename = next(remaining, None) if match[1] is None else match[1].strip()
        if filename is None:
            raise UsageError("--flagfile needs a file name")
        path = Path(filename).expanduser()
        if filename and resolve_path(path) not in open_paths:
            yield from expand_flag_files(_read_arguments(path), (*open_paths, resolve_path(path)))


def _read_arguments(path: Path) -> list[str]:
    try:
        data = path.read_bytes()
        # Windows PowerShell's `>` writes UTF-16.
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read the flag file {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise UsageError(f"the flag file {path} is not text in UTF-8; save it as UTF-8 or UTF-16") from error
    arguments: list[str] = []
    for line_number, line in enumerate(text.splitlines(), 1):
        try:
            arguments += _parse_line(line)
        except UsageError as error:
            raise UsageError(f"{path}, line {line_number}: {error}") from error
    return arguments


def _parse_line(line: str) -> Iterator[str]:
    """Yield the arguments on `line`, without quotes and without a trailing comment."""
    remainder = line.strip()
    if remainder.startswith("//"):
        return
    while remainder and not re.match(_COMMENT, remainder):
        flag = _FLAG.match(remainder)
        if flag is None:
            argument, remainder = _parse_value(remainder)
        elif flag[2]:
            value, remainder = _parse_value(remainder[flag.end() :])
            argument = f"{flag[1]}={value}"
        else:
            argument = flag[1]
            remainder = remainder[flag.end() :]
        yield argument
        remainder = remainder.lstrip()


def quote_value(value: str) -> str:
    """Return `value` in a form that `_parse_line` reads back unchanged."""
    if not re.search(r"""\s|^["'“‘]""", value):
        return value
    return '"' + value.replace('"', '"\'"\'"') + '"'


def _parse_value(text: str) -> tuple[str, str]:
    """Return the value at the start of `text`, and the text after it."""
    if quoted := _QUOTED_VALUE.match(text):
        return re.sub(_QUOTED, lambda match: match[0][1:-1], quoted[0].lstrip()), text[quoted.end() :]
    if text.lstrip().startswith(tuple(pair[0] for pair in _QUOTE_PAIRS)):
        raise UsageError(f"the quotes in {text.strip()} do not enclose the whole value")
    value = _VALUE_END.split(text, maxsplit=1)[0]
    remainder = text[len(value) :]
    if re.match(r"\s+#\d", remainder):
        raise UsageError(f"{remainder.strip()!r} may be a comment or part of {value!r}; put the value in quotes")
    return value.strip(), remainder
