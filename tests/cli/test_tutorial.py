"""From NaN to a cure and a bug report, as the tutorial tells it."""

import contextlib
import os

import pytest
from systems import split_command
from troubled import need

from layerscope.app.cli.main import main
from layerscope.engine.model.spec import Spec
from layerscope.engine.support import process

CONFIG = "cpu,precision=fp16s,threads=1"


@pytest.fixture(scope="module")
def worker():
    with process.Worker() as shared:
        yield shared


@pytest.fixture
def command(tmp_path, capfd, monkeypatch, worker):
    """Runs a command line in this process, with one real worker for all. That keeps its folder, so paths are whole."""
    monkeypatch.setattr(process, "head_start", contextlib.nullcontext)
    monkeypatch.setattr(process.Worker, "__enter__", lambda _: worker)

    def run(line):
        words = [str(tmp_path / word) if word.endswith(".param") else word for word in split_command(line)]
        status, (out, err) = main(words), capfd.readouterr()
        assert "Traceback" not in err
        return status, " ".join(out.split())

    assert run(f'sample overflow --out "{tmp_path}"')[0] == 0
    return run


def test_the_sample_is_diagnosed_and_cured(command, replay, tmp_path):
    need(CONFIG)
    status, out = command(f"profile overflow.param -c {CONFIG} --runs 1 --max-error 0.01")
    assert (status, '"softplus_exp" is the first layer to give NaN' in out) == (1, True)
    status, out = command(f"fix overflow.param -c {CONFIG} --max-error 0.01 --out cured.param")
    assert (status, "for ncnn's CPU engine" in out) == (0, True)
    assert command(f"profile cured.param -c {CONFIG} --runs 1 --max-error 0.01")[0] == 0
    replay(Spec(str(tmp_path / "cured.param")), CONFIG, 0.01)


def test_a_limit_out_of_reach_is_status_1(command, tmp_path):
    status, out = command(f"fix overflow.param -c {CONFIG} --max-error 1e-12 --out cured.param")
    assert (status, out.startswith("No cure"), (tmp_path / "cured.param").exists()) == (1, True, False)


def test_a_case_prints_the_command_that_shows_it(command):
    status, out = command(f'case overflow.param -c {CONFIG} --layer softplus_exp --out "a bug.param"')
    assert status == 0
    assert command(out.partition("again: layerscope ")[2] + " --runs 1 --max-error 1")[0] == 1


def test_a_sweep_names_a_winner_that_works(command):
    status, out = command(f"sweep overflow.param -c {CONFIG} -c cpu,threads=1 --budget 1000000")
    assert (status, "Fastest: cpu,threads=1 " in out) == (0, True)


def test_an_ncnn_that_dies_at_its_start_fails_a_fix_and_spares_a_profile(command, worker, tmp_path, monkeypatch):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "ncnn.py").write_text("import os; os._exit(139)")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path / "broken"), os.environ.get("PYTHONPATH", "")]))
    worker.close()  # its next process has the new path
    status, out = command(f"fix overflow.param -c {CONFIG} --max-error 0.01 --out cured.param")
    assert (status, out.startswith("No cure was found"), (tmp_path / "cured.param").exists()) == (1, True, False)
    status, out = command(f"profile overflow.param -c {CONFIG} --runs 1")
    assert (status, "In real ncnn, the model did not run" in out, "Mimicking ncnn" in out) == (0, True, True)
    worker.close()
