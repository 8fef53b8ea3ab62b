"""The syntax and encodings of `--flagfile` files."""

from pathlib import Path

import pytest

from tf_faces.cli.flags import CommandLine, format_flag_file
from tf_faces.errors import UsageError
from tf_faces.jobs.options import PrepareOptions, RemoveOptions


def parse_options(*arguments):
    command_line = CommandLine("", RemoveOptions)
    command_line.parse_arguments(list(arguments), takes_inputs=False)
    return command_line.get_options(RemoveOptions)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flag_file_accepts_windows_encodings_and_cyclic_includes(tmp_path, encoding):
    outer = tmp_path / "outer.flags"
    inner = tmp_path / "inner.flags"
    outer.write_text(f"# Comment.\n--strength=0.5\n\n--flagfile={inner}\n--shard=1/2\n", encoding, newline="\r\n")
    inner.write_text(f"--output=été\n--flagfile={outer}", encoding, newline="\r\n")
    expected = parse_options("--strength=0.5", "--output=été", "--shard=2/2")
    assert parse_options(f"--flagfile={outer}", "--shard=2/2") == expected
    assert parse_options("--flagfile", str(outer), "--shard=2/2") == expected


def test_flag_file_rejects_binary_content(example):
    with pytest.raises(UsageError, match="not text"):
        parse_options(f"--flagfile={example}")


def write_flag_file(directory, text):
    path = directory / "job.flags"
    path.write_text(text, encoding="utf-8")
    return f"--flagfile={path}"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('--output="my results"', "my results"),
        ("--output='my results'  # for the client's album", "my results"),
        ("--output=“my results”", "my results"),
        ('"--output=my results"', "my results"),
        ("--output=my results\t#comment", "my results"),
        ("--output=results // comment", "results"),
        ("--output=results \\", "results"),
        ("--output = results", "results"),
        ('--output "my results" # comment', "my results"),
        ("--output=results --mask", "results"),
        ('--output="shoot #2" # second', "shoot #2"),
        ("--output=take#2", "take#2"),
        ("--output=Bob's and Ann's photos", "Bob's and Ann's photos"),
        (r'--output="C:\new\table\"', "C:\\new\\table\\"),
        (r"--output=\\server\share", r"\\server\share"),
        ("--output //server/share", "//server/share"),
    ],
)
def test_flag_file_value_excludes_quotes_and_comment(tmp_path, line, expected):
    assert parse_options(write_flag_file(tmp_path, line)).output == Path(expected)


def test_flag_file_boolean_and_number_accept_trailing_comment(tmp_path):
    flag = write_flag_file(tmp_path, "--mask  # layer mask\n--strength='0.5' # half\n--output= # none\n")
    assert parse_options(flag) == parse_options("--mask", "--strength=0.5")


@pytest.mark.parametrize("line", ['--output="results', '--output="my"results', "--output=shoot #2"])
def test_flag_file_ambiguous_value_reports_line_number(tmp_path, line):
    with pytest.raises(UsageError, match=r"job\.flags, line 2: .*quotes"):
        parse_options(write_flag_file(tmp_path, f"--mask\n{line}\n"))


@pytest.mark.parametrize("name", ["shoot #2", "'90s", """a "b" 'c' --d""", " padded ", "a // b", '"'])
def test_written_flag_file_round_trips(tmp_path, name):
    options = PrepareOptions(output=Path(name))
    command_line = CommandLine("", PrepareOptions)
    command_line.parse_arguments([write_flag_file(tmp_path, format_flag_file(options))], takes_inputs=False)
    assert command_line.get_options(PrepareOptions) == options
