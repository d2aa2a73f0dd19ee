"""A device's heat and clocks are what its real sensors say, or unknown."""

import csv
import json
from types import SimpleNamespace

import asking
import pytest
from phones import ARM64, archive, elf
from troubled import need

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.runners.ncnn import link, sensors
from layerscope.engine.runners.ncnn.android import library

NO_SENSORS = {"battery": 99_000, "soc": 100, "socd": 87, "cpu-hw-trip-0": 105_000, "soft_ocp_cpu1": 89_000}
THERMAL_SERVICE = """\
Thermal Status: 0
Cached temperatures:
\tTemperature{mValue=91.0, mType=0, mName=CPU0, mStatus=0}
HAL Ready: true
Current temperatures from HAL:
\tTemperature{mValue=100.0, mType=8, mName=soc, mStatus=0}
\tTemperature{mValue=89.0, mType=7, mName=soft_ocp_cpu1, mStatus=0}
\tTemperature{mValue=105.0, mType=0, mName=cpu-hw-trip-0, mStatus=0}
\tTemperature{mValue=60.0, mType=2, mName=battery, mStatus=0}
\tTemperature{mValue=NaN, mType=0, mName=CPU1, mStatus=0}
%s
Current cooling devices from HAL:
\tCoolingDevice{mValue=120, mType=2, mName=cpufreq-cpu0}
"""


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")


class Sys:
    """A stand-in for /sys."""

    def __init__(self, folder):
        self.folder = folder

    def has_zones(self, zones):
        for number, (name, value) in enumerate(zones.items()):
            write(self.folder / f"class/thermal/thermal_zone{number}/type", name)
            write(self.folder / f"class/thermal/thermal_zone{number}/temp", value)

    def has_cores(self, *cores):
        """Each is its highest MHz and its limit, or None for a file that cannot be read."""
        for number, (highest, limit) in enumerate(cores):
            for name, mhz in {"cpuinfo_max": highest, "scaling_max": limit, "scaling_cur": limit}.items():
                if mhz:
                    write(self.folder / f"devices/system/cpu/cpu{number}/cpufreq/{name}_freq", 1000 * mhz)

    def is_at(self, celsius, limit):
        self.has_zones(NO_SENSORS | {"cpu-1-0-usr": 1000 * celsius})
        self.has_cores(*[(2000, limit)] * box().cores["all"])


@pytest.fixture
def sys(named, tmp_path, monkeypatch):
    monkeypatch.setattr(sensors, "SYS", str(tmp_path / "sys"))
    return Sys(tmp_path / "sys")


def box():
    return link.connect(Config("ncnn", on="box"))


def findings(run):
    return {finding.topic: finding.text for finding in run.findings}


def test_heat_is_recorded_and_a_throttled_run_is_marked(sys, branching):
    sys.is_at(40, 2000)
    run = asking.profile(branching, "ncnn,on=box", "none", runs=1)
    assert run.throttled is False
    assert "throttl" not in str(run.conditions) + str(findings(run))
    heat = lambda activity, _: activity == "Timing" and sys.is_at(80, 1200)  # noqa: E731
    run = asking.profile(branching, "ncnn,threads=1,on=box", "none", runs=1, progress=heat)
    assert str(run.conditions).endswith(", 2000 → 1200 MHz, 40 → 80 °C, throttled")
    assert "throttled" in findings(run)


def test_a_sweep_lets_a_warm_device_cool(sys, branching, monkeypatch):
    sys.is_at(40, 2000)
    asking.profile(branching, "ncnn,on=box", "none", runs=1)
    sys.is_at(60, 1000)
    rests = []
    monkeypatch.setattr(sensors, "sleep", lambda seconds: rests.append(seconds) or sys.is_at(42, 1000))
    result = asking.sweep(branching, ["ncnn,threads=1,on=box", "ncnn,pack=1,on=box"], budget_s=600)
    assert len(rests) == 1
    assert [point.throttled for point in result.points] == [True, True]


def test_an_unreadable_limit_is_unknown_in_the_run_its_findings_and_its_files(sys, branching, tmp_path):
    sys.is_at(40, None)
    run = asking.profile(branching, "ncnn,on=box", "none", runs=1)
    assert run.throttled is None
    assert str(run.conditions).endswith("40 → 40 °C, throttling unknown")
    assert "throttled" not in findings(run)
    assert "may have been throttled" in findings(run)["shell"]
    layerscope.Report((run,)).to_json(tmp_path / "run.json")
    assert json.loads((tmp_path / "run.json").read_bytes())["runs"][0]["conditions"]["throttled"] is None
    assert layerscope.Report.from_json(tmp_path / "run.json").runs[0].throttled is None
    asking.sweep(branching, ["ncnn,threads=1,on=box"]).to_csv(tmp_path / "sweep.csv")
    rows = csv.DictReader((tmp_path / "sweep.csv").read_text("utf-8-sig").splitlines())
    assert [row["throttled"] for row in rows] == [""]


@pytest.mark.parametrize(
    ("bound_to", "cores", "throttled"),
    [
        ("big", [(1800, None), (3000, 3000)], False),
        ("little", [(1800, None), (3000, 3000)], None),
        ("all", [(1800, None), (3000, 3000)], None),
        ("all", [(1800, None), (3000, 2000)], True),
        ("big", [(1800, 900), (3000, 2800)], False),
        ("big", [(1800, 1800), (None, None)], None),
        ("auto", [(None, None), (None, None)], None),
    ],
)
def test_a_device_is_not_throttled_only_if_every_core_in_use_shows_that(sys, monkeypatch, bound_to, cores, throttled):
    sys.has_cores(*cores)
    monkeypatch.setattr(box(), "bound_to", bound_to)
    monkeypatch.setitem(box().cores, "all", len(cores))
    assert sensors.Sensors(box()).read().throttled is throttled


@pytest.mark.parametrize(
    ("zones", "celsius"),
    [
        ({}, None),
        ({"cpuss-0": 43_500, "cpu-0-0-0": -273_000}, 43.5),
        ({"soc-thermal": 51_000}, 51),
        ({"soc_max": 51_000}, 51),
        ({"BIG": 47_000, "LITTLE": 45_000}, 47),
        ({"tsens_tz_sensor0": 502}, 50.2),
    ],
)
def test_only_the_processors_sensors_give_its_temperature(sys, zones, celsius):
    sys.has_zones(NO_SENSORS | zones)
    assert sensors.Sensors(box()).read().celsius == celsius


@pytest.mark.parametrize(
    ("report", "celsius"),
    [
        (THERMAL_SERVICE % "\tTemperature{mValue=47.7, mType=0, mName=AP, mStatus=0}", 47.7),
        (THERMAL_SERVICE % "\tTemperature{mValue=38.2, mType=-1, mName=cpu7-top-thermal, mStatus=0}", 38.2),
        (THERMAL_SERVICE % "\tTemperature{mValue=30.8, mType=3, mName=skin, mStatus=0}", None),
        (None, None),
    ],
    ids=["a CPU", "a CPU of unknown type", "no CPU", "no service"],
)
def test_a_phone_that_hides_its_zones_is_asked_through_its_thermal_service(phone, sys, tmp_path, report, celsius):
    need("ncnn")
    library.remember(archive(tmp_path / "app.apk", {"lib/arm64-v8a/libncnn.so": elf(ARM64)}))
    phone.program("dumpsys", f"#!/bin/sh\ncat <<END\n{report}END\n" if report else "#!/bin/sh\nexit 1\n")
    assert sensors.sensors(link.connect(Config("ncnn", on="adb"))).read().celsius == celsius
    asked = sum("dumpsys thermalservice" in words[-1] for words in phone.calls())
    assert asked == (2 if celsius else 1)


def test_a_system_without_the_kernels_counters_gives_no_memory():
    agent = SimpleNamespace(emulated=False, remote=False, ask=lambda code: SimpleNamespace(data=b""))
    assert sensors.memory(agent) is None
