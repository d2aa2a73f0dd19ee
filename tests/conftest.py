import os
from pathlib import Path

import pytest

from layerscope.engine.runners.ncnn import places

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # ncnn's threads would spin against the other tests
os.environ.setdefault("GALLIVM_PERF", "nopt")  # lavapipe then compiles in two thirds of the time
os.environ["LAYERSCOPE_ASSUME_QUIET"] = "1"  # the tests run beside each other, and must not depend on that
pytest_plugins = ["left_out", "phones", "releases", "replay"]


@pytest.fixture(scope="session")
def shared():
    """The folder of published models and photos, which are not part of this repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "models").is_dir():
        pytest.skip("../shared/models is absent")
    return folder


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "arm_python" in item.fixturenames:
            item.add_marker("arm")


@pytest.fixture(scope="session")
def arm_python():
    """A program that runs Python, with NumPy and ncnn, on an emulated Arm CPU. `make test` sets it up.

    Without it the test is skipped, except in CI, where a broken set-up must not pass for a green run.
    """
    root = os.environ.get("LAYERSCOPE_ARM_ROOT")
    if not root:
        reason = "LAYERSCOPE_ARM_ROOT does not name a folder that scripts/arm-root made"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return Path(root, "bin", "python3")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps the tests out of the user's settings and caches."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        patch.setenv("ADB", "no-adb-in-tests")  # and away from their phones
        yield


@pytest.fixture(autouse=True)
def private_opinions(request, monkeypatch):
    """No test finds the opinions of ncnn that another has left on disk."""
    monkeypatch.setattr("layerscope.engine.study.opinion_cache._build", lambda: request.node.nodeid)


@pytest.fixture
def brief_timing(monkeypatch):
    """No warming up, and the fewest timed runs, so that their number does not depend on the machine."""
    monkeypatch.setattr("layerscope.engine.measure.warming._WARM_UP_MS", 0)
    monkeypatch.setattr("layerscope.engine.measure.sampler._MOST_RUNS", 3)


@pytest.fixture
def arm(arm_python):
    """The value of `on` for the emulated Arm CPU."""
    places.add("arm", ["env", f"PATH={arm_python.parent}:/usr/bin:/bin", "sh", "-c"])
    yield "arm"
    places.remove("arm")
