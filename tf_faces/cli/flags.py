"""Defining a command's absl flags from its option classes, parsing its arguments, and formatting its help."""

import dataclasses
import glob
import os
import textwrap
import types
import typing
from pathlib import Path
from typing import Any

from absl import flags

from tf_faces.cli.flag_files import expand_flag_files, quote_value
from tf_faces.errors import UsageError
from tf_faces.exclusions import describe_managed_directory, is_hidden
from tf_faces.options import Options

# The function that defines the flag for each field type. Any other type is parsed from a string flag.
_FLAG_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    float | None: flags.DEFINE_float,
    list[str]: flags.DEFINE_multi_string,
}


class CommandLine:
    """The flags of one command.

    Args:
        description: The text that `--help` prints before the flags.
        *option_types: The classes whose fields become flags. Fields with the same name share one flag.
    """

    def __init__(self, description: str, *option_types: type[Options]) -> None:
        self._description = description
        self._fields = _get_fields(option_types)
        self._values = flags.FlagValues()
        self._values.set_gnu_getopt(True)
        for field in self._fields.values():
            default = None if field.default in (None, ()) else _format_value(field.default)
            define_flag = _FLAG_DEFINERS.get(field.type, flags.DEFINE_string)
            define_flag(field.name, default, field.metadata["help"], flag_values=self._values)

    def parse_arguments(self, arguments: list[str], takes_inputs: bool = True) -> list[Path]:
        """Parse the flags, or print the help and exit if `arguments` contains `--help`.

        Args:
            arguments: The arguments after the command name.
            takes_inputs: Whether positional arguments are required. If False, they are rejected.

        Returns:
            The positional arguments, with wildcards expanded.
        """
        if {"-h", "--help"} & set(arguments):
            print(self.format_help())
            raise SystemExit(0)
        try:
            positional_arguments = self._values(["tf-faces", *expand_flag_files(arguments)])[1:]
        except flags.Error as error:
            raise UsageError(" ".join(str(error).split())) from error
        if takes_inputs and not positional_arguments:
            raise UsageError("no input file or directory was given; see --help")
        if positional_arguments and not takes_inputs:
            raise UsageError(f"unexpected argument {positional_arguments[0]!r}; see --help")
        return [path for argument in positional_arguments for path in _expand_wildcards(argument)]

    def get_options[T: Options](self, option_type: type[T]) -> T:
        """Return an instance of `option_type` with the parsed values, and its own defaults for absent flags."""
        fields = [field for field in dataclasses.fields(option_type) if self._values[field.name].present]
        values = {field.name: _convert_value(self._values[field.name].value, field.type) for field in fields}
        return option_type(**values)

    def get_given_flags(self) -> set[str]:
        """Return the names of the flags that the arguments contain."""
        return {name for name in self._fields if self._values[name].present}

    def reject_unused_flags(self, *option_types: type[Options], reason: str) -> None:
        """Raise UsageError with `reason` if a flag was given that is not a field of any of `option_types`."""
        used_fields = _get_fields(option_types)
        for name in self._fields:
            if self._values[name].present and name not in used_fields:
                raise UsageError(f"--{name} {reason}")

    def format_help(self) -> str:
        lines = [self._description.strip(), "", "Flags:"]
        for field in self._fields.values():
            choices = field.metadata["choices"]
            value = "|".join(choices) or _format_value(field.default) or "..."
            text = field.metadata["help"] + (f" Default: {field.default}." if choices else "")
            lines.append(f"  --{field.name}" + ("" if field.default is False else f"={value}"))
            lines += textwrap.wrap(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
        return "\n".join(lines)


def format_flag_file(*configs: Options) -> str:
    """Return the text of a flag file that reproduces the values of `configs`."""
    values = {name: value for config in configs for name, value in vars(config).items() if value is not None}
    return "".join(f"--{name}={quote_value(_format_value(value))}\n" for name, value in values.items())


def _get_fields(option_types: tuple[type[Options], ...]) -> dict[str, dataclasses.Field]:
    return {field.name: field for option_type in option_types for field in dataclasses.fields(option_type)}


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def _convert_value(value: Any, field_type: Any) -> Any:
    """Convert absl's value of a flag to `field_type`. An empty string is None for an optional field."""
    if isinstance(field_type, types.UnionType):
        return None if value in (None, "") else _convert_value(value, typing.get_args(field_type)[0])
    if typing.get_origin(field_type) is tuple:
        element_type = typing.get_args(field_type)[0]
        return tuple(_convert_value(part, element_type) for part in (value or "").split(",") if part)
    if typing.get_origin(field_type) is list:
        return value or []
    return Path(value).expanduser() if field_type is Path else value


def _expand_wildcards(argument: str) -> list[Path]:
    """Expand `*` and `?` where the shell does not: on Windows, and in a flag file.

    Returns:
        The visible paths that match, sorted; or `argument` itself if it exists or matches none.
    """
    if os.path.lexists(argument) or not {"*", "?"} & set(argument):
        return [Path(argument)]
    pattern = argument.replace("[", "[[]")  # Brackets are ordinary characters on Windows.
    matches = sorted(map(Path, glob.glob(pattern)))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    visible = [path for path in matches if not (is_hidden(path) or _is_in_excluded_directory(path, argument))]
    return visible or [Path(argument)]


def _is_in_excluded_directory(path: Path, argument: str) -> bool:
    """Whether a wildcard, as in `*/*.jpg`, leads to `path` through a directory that a scan excludes."""
    literal_parents = Path(argument).parents
    matched_parents = (parent for parent in path.parents if parent not in literal_parents)
    return any(describe_managed_directory(parent) or is_hidden(parent) for parent in matched_parents)
