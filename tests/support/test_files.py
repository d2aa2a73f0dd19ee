"""A graph and its weights are replaced together, whatever fails and whenever."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from itertools import count
from pathlib import Path

import pytest
from systems import WINDOWS

from layerscope.engine.support.errors import InputError
from layerscope.engine.support.files import check_writable, replacing_pair, write_text

OLD = {"m.param": b"old graph", "m.bin": b"old weights"}
NEW = {"m.param": b"new graph", "m.bin": b"new weights"}
BEFORE = pytest.mark.parametrize("before", [OLD, {}, {"m.bin": b"old weights"}, {"m.param": b"old graph"}], ids=str)

DYING = """
import itertools, os, sys
from layerscope.engine.support.files import replacing_pair

rename, calls = os.replace, itertools.count()

def dying(*paths):
    rename(*paths)
    if next(calls) == int(sys.argv[1]):
        os._exit(9)

os.replace = dying
with replacing_pair("m.param", "m.bin") as (graph, weights):
    graph.write(b"new graph")
    weights.write(b"new weights")
"""


def fill(folder, files):
    for name, data in files.items():
        (folder / name).write_bytes(data)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_new(folder):
    with replacing_pair(folder / "m.param", folder / "m.bin") as (graph, weights):
        graph.write(NEW["m.param"])
        weights.write(NEW["m.bin"])


def fail_calls(patch, name, numbers, error):
    """Makes the calls of `os.name` with these numbers raise `error`."""
    function, calls = getattr(os, name), count()

    def failing(*arguments, **options):
        if next(calls) in numbers:
            raise error
        return function(*arguments, **options)

    patch.setattr(os, name, failing)


@BEFORE
def test_both_are_replaced_and_nothing_else_is_left(tmp_path, before):
    fill(tmp_path, before)
    write_new(tmp_path)
    assert contents(tmp_path) == NEW


@BEFORE
@pytest.mark.parametrize("error", [PermissionError(13, "It is open in another program"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_step_changes_nothing(tmp_path, before, error):
    fill(tmp_path, before)
    for name, calls in {"fsync": 2, "chmod": len(before), "replace": 2 + len(before)}.items():
        for number in range(calls):
            with pytest.MonkeyPatch.context() as patch:
                fail_calls(patch, name, [number], error)
                with pytest.raises(InputError if isinstance(error, OSError) else KeyboardInterrupt):
                    write_new(tmp_path)
            assert contents(tmp_path) == before, (name, number)


@pytest.mark.parametrize(("step", "name"), [(0, "m.param"), (1, "m.bin"), (2, "m.bin"), (3, "m.param")])
def test_the_error_names_the_locked_file(tmp_path, monkeypatch, step, name):
    fill(tmp_path, OLD)
    fail_calls(monkeypatch, "replace", [step], PermissionError(13, "Locked"))
    with pytest.raises(InputError, match=f"{name}: cannot be written: Locked"):
        write_new(tmp_path)


@pytest.mark.parametrize("failing", [(1, 2), (2, 3), (2, 4), (3, 4), (3, 5), (3, 6)], ids=str)
def test_if_putting_back_fails_too_the_error_says_where_the_old_files_are(tmp_path, monkeypatch, failing):
    fill(tmp_path, OLD)
    fail_calls(monkeypatch, "replace", failing, PermissionError(13, "Locked"))
    with pytest.raises(InputError, match=r"The old m\.param is now .*old-\w+\.m\.param"):
        write_new(tmp_path)
    assert "m.param" not in contents(tmp_path)
    assert set(OLD.values()) <= set(contents(tmp_path).values())


@pytest.mark.parametrize("step", range(4))
def test_a_killed_writer_leaves_no_mixed_pair_and_loses_nothing(tmp_path, step):
    fill(tmp_path, OLD)
    assert subprocess.run([sys.executable, "-c", DYING, str(step)], cwd=tmp_path).returncode == 9
    left = contents(tmp_path)
    assert "m.param" not in left or NEW.items() <= left.items()
    assert set(OLD.values()) <= {data for name, data in left.items() if not name.startswith(".")}


@pytest.mark.parametrize("name", OLD)
@pytest.mark.parametrize("is_opened_late", [False, True])
def test_a_file_that_is_open_elsewhere_never_leaves_a_mixed_pair(tmp_path, name, is_opened_late):
    fill(tmp_path, OLD)
    refusal = pytest.raises(InputError, match=f"{name}: cannot be written: it is open in another program")
    with ExitStack() as elsewhere, refusal if WINDOWS else nullcontext():
        if not is_opened_late:
            elsewhere.enter_context(open(tmp_path / name))
        with replacing_pair(tmp_path / "m.param", tmp_path / "m.bin") as (graph, weights):
            elsewhere.enter_context(open(tmp_path / name))
            graph.write(NEW["m.param"])
            weights.write(NEW["m.bin"])
    assert contents(tmp_path) == (OLD if WINDOWS else NEW)


def test_a_file_that_is_open_for_a_moment_is_waited_for(tmp_path, monkeypatch):
    fill(tmp_path, OLD)
    with open(tmp_path / "m.bin") as scanned:
        monkeypatch.setattr(time, "sleep", lambda _: scanned.close())
        write_new(tmp_path)
    assert contents(tmp_path) == NEW


@pytest.mark.skipif(not WINDOWS, reason="other systems allow these")
@pytest.mark.parametrize(("name", "reason"), [("m.bin", "it is read-only"), ("what?.csv", "its name .* has one of")])
def test_what_windows_will_refuse_is_known_beforehand_and_leaves_nothing(tmp_path, name, reason):
    fill(tmp_path, OLD)
    (tmp_path / "m.bin").chmod(0o444)
    with pytest.raises(InputError, match=reason):
        check_writable([tmp_path / name], [])
    with pytest.raises(InputError, match=reason):
        write_text(tmp_path / name, "new")
    assert contents(tmp_path) == OLD


@pytest.mark.skipif(not WINDOWS, reason="other systems may tell them apart")
def test_new_names_that_differ_in_case_are_one_file(tmp_path):
    with pytest.raises(InputError, match="another flag writes it too"):
        check_writable([tmp_path / "report", tmp_path / "REPORT"], [])


def test_a_folder_is_not_moved_aside(tmp_path):
    (tmp_path / "m.bin").mkdir()
    with pytest.raises(InputError, match="it is a folder"):
        write_new(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["m.bin"]


def test_links_and_permissions_stay(tmp_path):
    fill(tmp_path, {"m.param": b"old", "real.bin": b"old"})
    (tmp_path / "m.bin").symlink_to("real.bin")
    (tmp_path / "m.param").chmod(0o640)
    write_new(tmp_path)
    assert (tmp_path / "m.bin").readlink() == Path("real.bin")
    assert (tmp_path / "real.bin").read_bytes() == NEW["m.bin"]
    assert (tmp_path / "m.param").stat().st_mode & 0o777 == 0o640
