"""Releases of ncnn for the tests: made-up ones in a folder that pip takes for its index."""

import zipfile
from importlib.util import find_spec

import pytest
from troubled import need

from layerscope.engine.runners.ncnn import link

# It is the installed ncnn under another name, after the lines of `change`.
_PACKAGE = """
import os
__path__[:] = {path!r}
if os.name == "nt":
    os.add_dll_directory(__path__[0] + ".libs")
from . import ncnn as _inner
from .ncnn import *
__version__ = "1.0.{version}"
{change}
"""


class Index:
    def __init__(self, folder):
        self.folder = folder

    def publish(self, version, change="", tag="py3-none-any"):
        path, name = list(find_spec("ncnn").submodule_search_locations), f"ncnn-1.0.{version}"
        with zipfile.ZipFile(self.folder / f"{name}-{tag}.whl", "w") as wheel:
            wheel.writestr("ncnn/__init__.py", _PACKAGE.format(path=path, version=version, change=change))
            wheel.writestr(f"{name}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: ncnn\nVersion: 1.0.{version}\n")
            wheel.writestr(f"{name}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            wheel.writestr(f"{name}.dist-info/RECORD", "")


@pytest.fixture
def index(tmp_path_factory, monkeypatch):
    """An empty index, and an empty folder for the added releases."""
    need("ncnn")
    made = Index(tmp_path_factory.mktemp("index"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(made.folder))
    for name in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(made.folder / "data"))
    yield made
    link.disconnect()
