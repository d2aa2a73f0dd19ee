import pytest

from layerscope.engine.cpu import recipe
from layerscope.engine.cpu.executable import CpuExecutable


@pytest.fixture(autouse=True)
def hostile_plans(monkeypatch):
    """Even the smallest kernels are shared among threads, and arenas start as NaN, so padding lanes hold poison."""
    build = CpuExecutable.__init__

    def poisoned(self, library, launches, arenas, progress):
        build(self, library, launches, arenas, progress)
        self.memory[len(self.memory) - sum(arenas.values()) :] = 0xFF

    monkeypatch.setattr(CpuExecutable, "__init__", poisoned)
    monkeypatch.setattr(recipe, "_CYCLES_PER_THREAD", 1)
