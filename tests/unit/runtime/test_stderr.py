import os
import sys

import pytest

from tf_faces.runtime.stderr import suppress_stderr


def test_suppress_stderr_discards_descriptor_output_only_inside_the_block(capfd):
    with suppress_stderr():
        os.write(2, b"inside")
    os.write(2, b"after")
    assert capfd.readouterr().err == "after"


def test_suppress_stderr_restores_the_descriptor_after_an_exception(capfd):
    with pytest.raises(OSError, match="from the block"), suppress_stderr():
        raise OSError("from the block")
    os.write(2, b"after")
    assert capfd.readouterr().err == "after"


def test_suppress_stderr_works_when_sys_stderr_is_none(capfd, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        with suppress_stderr():
            os.write(2, b"inside")
    os.write(2, b"after")
    assert capfd.readouterr().err == "after"


def test_suppress_stderr_works_when_the_descriptor_is_closed(python):
    program = """
import os, sys
from tf_faces.runtime.stderr import suppress_stderr
sys.stderr = None
os.close(2)
with suppress_stderr():
    print("inside")
"""
    assert python("-c", program).stdout == "inside\n"
