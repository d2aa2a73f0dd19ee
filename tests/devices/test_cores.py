"""Cores are bound before a net is made, which is when ncnn chooses its kernels. Copied code binds them likewise."""

import re
import sys
from dataclasses import replace

import asking
import pytest
from devices.shims import script
from phones import ARM64, elf
from tracer import wheel_as_library
from troubled import need

from layerscope.engine.runners.ncnn import link
from layerscope.engine.runners.ncnn.android import adb, build, library
from layerscope.engine.runners.ncnn.settings import ncnn_program, ncnn_settings
from layerscope.engine.runners.registry import engine

MIXED_CORES = '''
"""Gives ncnn two big and two little cores, and notes the powersave mode when a net is made and when it is loaded."""
import ncnn

mode = None

def set_cpu_powersave(new):
    global mode
    mode = new
    return 0

class Net(ncnn.Net):
    def __init__(self):
        super().__init__()
        self.made_in = mode

    def load_param(self, path):
        with open(%r, "a") as log:
            print(self.made_in, mode, file=log)
        return super().load_param(path)

patches = {"Net": Net, "set_cpu_powersave": set_cpu_powersave, "get_cpu_count": lambda: 4}
patches |= {"get_big_cpu_count": lambda: 2, "get_little_cpu_count": lambda: 2}
if __name__ == "sitecustomize":
    vars(ncnn).update(patches)
'''
CASES = [
    ("cores=auto", "big", "2 2"),
    ("threads=2", "big", "2 2"),
    ("threads=3", "all", "2 0"),
    ("cores=big", "big", "2 2"),
    ("cores=little", "little", "1 1"),
    ("cores=all", "all", "2 0"),
]
"""A setting, the cores that the run records, and the modes in which its nets are made and then work."""


@pytest.fixture
def mixed_cores(tmp_path):
    """A module for an agent's Python to start with, which writes `modes` beside itself."""
    need("ncnn")
    path = tmp_path / "site" / "sitecustomize.py"
    path.parent.mkdir()
    path.write_text(MIXED_CORES % str(path.with_name("modes")))
    return path


@pytest.mark.parametrize("agent", ["Python agent", "C agent"])
def test_an_agent_binds_the_cores_first_and_the_run_records_them(agent, mixed_cores, branching, request, monkeypatch):
    start = f'PYTHONPATH="{mixed_cores.parent}" exec "{sys.executable}"'
    if agent == "Python agent":
        request.getfixturevalue("named")
        script(mixed_cores.parents[1] / "bin" / "python3", f'{start} "$@"')
    else:
        phone = request.getfixturevalue("phone")
        wheel_as_library.build(folder := mixed_cores.parent, build.SOURCE)
        program = phone.program("agent", f'#!/bin/sh\n{start} -P "{wheel_as_library.__file__}" "{folder}"\n')
        monkeypatch.setattr(adb, "agent_for", lambda abi: program)
        (folder / "android.so").write_bytes(elf(ARM64))
        library.remember(folder / "android.so")
    for setting, cores, modes in CASES:
        config = f"ncnn,{setting},on={'box' if agent == 'Python agent' else 'adb'}"
        assert asking.profile(branching, config, "none", runs=1).conditions.cores == cores
        assert mixed_cores.with_name("modes").read_text().splitlines()[-1] == modes, setting
    link.disconnect()


@pytest.mark.parametrize(("setting", "cores", "modes"), CASES)
def test_copied_python_binds_them_as_an_agent_does(mixed_cores, branching, monkeypatch, setting, cores, modes):
    exec(mixed_cores.read_text(), module := {"__name__": "patches"})
    for name, patch in module["patches"].items():
        monkeypatch.setattr(module["ncnn"], name, patch)
    exec(ncnn_settings(f"ncnn,{setting},on=adb", "python"), scope := {"ncnn": module["ncnn"]})
    scope["net"].load_param(branching.path)
    assert mixed_cores.with_name("modes").read_text() == f"{modes}\n"


def test_copied_cpp_binds_them_before_its_options_are_made(branching):
    lines = ncnn_settings("ncnn,on=adb,cores=little", "c++").splitlines()
    assert (lines[1].split()[0], lines[2]) == ("ncnn::set_cpu_powersave(1);", "ncnn::Net net;")
    assert "net.opt.num_threads = ncnn::get_little_cpu_count();" in lines
    run = replace(asking.profile(branching, "cpu", runs=1), config="ncnn,on=adb,cores=little")
    statements = re.findall(r"set_cpu_powersave|net\.opt\W+\w+", ncnn_program(run, branching))
    assert statements[:3] == ["set_cpu_powersave", "net.opt = ncnn", "net.opt.use_vulkan_compute"]
    assert "powersave" not in ncnn_settings("ncnn", "c++") + ncnn_settings("ncnn,cores=all", "c++")


def test_cores_choose_the_threads(on, branching):
    (device,) = engine("ncnn").devices_on(on)
    assert asking.profile(branching, f"ncnn,on={on},cores=all", "none", runs=1).conditions.threads == device.cores
    assert asking.profile(branching, f"ncnn,on={on},cores=big", "none", runs=1).conditions.cores == "big"
    exec("import ncnn\n" + ncnn_settings("ncnn,cores=all", "python"), scope := {})
    assert scope["net"].opt.num_threads == device.cores
