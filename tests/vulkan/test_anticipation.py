"""What a worker prepares between a run on a GPU and the next toggle."""

from dataclasses import replace

import pytest
from harness import chain, conv

from layerscope.engine import api
from layerscope.engine.config import Config
from layerscope.engine.plan.plan import Plan
from layerscope.engine.study.anticipation import likely_toggles
from layerscope.engine.support import idle
from layerscope.engine.tasks.requests import Profile


@pytest.fixture
def pipelines(adapter, monkeypatch):
    from layerscope.engine.vulkan.context import context_of

    monkeypatch.setattr(idle, "_left", [])
    return context_of(adapter).pipelines


def request_for(side):
    case = chain((6, side, side), conv(6, 8, 3), "Pooling 1=2 2=2")
    workload = api._workload(case.model, case.inputs, None, None)
    return Profile(workload, configs=[Config("vulkan")], baseline="none", runs=1, anticipates=True)


def test_the_toggles_are_fp16_and_the_other_storage():
    toggles = likely_toggles(Config.parse("vulkan,precision=fp16s,storage=image,pack=4"))
    assert [(x.precision, x.storage, x.pack) for x in toggles] == [
        ("fp16a", "image", "4"),
        ("fp16s", "buffer", "4"),
        ("fp32", "image", "4"),
    ]


@pytest.mark.parametrize("toggle", ["precision=fp16a", "storage=image"])
def test_a_first_toggle_neither_plans_nor_compiles(toggle, as_gpu, brief_timing, pipelines, need, monkeypatch):
    request, config = request_for(19), Config.parse(need(f"vulkan,{toggle}"))
    request()
    idle.work_until(lambda: False)
    assert not idle._left
    monkeypatch.setattr(pipelines, "_compile", lambda variant: pytest.fail("it compiled"))
    monkeypatch.setattr(Plan, "__init__", lambda *call: pytest.fail("it planned"))
    workload = request.subject
    with workload.under(config).prepare(workload.dataset.first.arrays, timed=True) as runner:
        assert runner.steps


def test_nothing_compiles_once_it_is_broken_off(as_gpu, brief_timing, pipelines):
    request_for(21)()
    before = set(pipelines._pipelines)
    idle.work_until(lambda: set(pipelines._pipelines) != before)
    assert idle._left
    assert all(pipeline.done() for pipeline in pipelines._pipelines.values())


def test_a_device_that_lacks_fp16_still_gets_its_images(as_gpu, brief_timing, pipelines, pretend):
    pretend(has_16_bit_storage=False)
    request_for(23)()
    before = set(pipelines._pipelines)
    idle.work_until(lambda: False)
    assert {variant.shader.name.split(".")[1] for variant in set(pipelines._pipelines) - before} == {"fp32"}


def test_only_the_window_and_only_a_real_gpu_leave_work(brief_timing, pipelines, pretend):
    replace(request_for(8), anticipates=False)()
    pretend(kind="software")
    request_for(8)()
    assert not idle._left
