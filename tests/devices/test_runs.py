"""A run on a device is a run like any other."""

import os
import time
from dataclasses import replace

import asking
import numpy as np
import pytest
from graphs import conv, layer_rows, noise
from troubled import FP32_TAG, big_sum, quantized, saved_model

import layerscope
from layerscope.app.cli.main import main
from layerscope.engine.config import Config
from layerscope.engine.runners.ncnn import link, net, transport
from layerscope.engine.runners.registry import engine
from layerscope.engine.study.alternatives import configs_to_try


def topics(run):
    return {finding.topic for finding in run.findings}


def test_a_profile_has_times_memory_errors_and_conditions(on, branching, tmp_path):
    run = asking.profile(branching, f"ncnn,threads=1,on={on}", "reference", runs=3)
    rows = layer_rows(run)
    assert all(row.rel_error < 1e-4 and row.local_rel_error < 1e-4 and row.time_ms >= 0 for row in rows.values())
    assert min(run.load_ms, run.first_run_ms, run.untimed_total_ms, rows["a"].time_ms, run.peak_bytes) > 0
    assert (run.conditions.threads, run.emulated, run.pace) == (1, False, ())
    assert run.conditions.ncnn in run.device
    assert "shell" in topics(run)
    layerscope.Report((run,)).to_json(tmp_path / "run.json")
    assert layerscope.Report.from_json(tmp_path / "run.json").runs[0].conditions == run.conditions


@pytest.mark.parametrize("shape", [(7,), (5, 7), (3, 5, 7), (3, 2, 5, 7)])
def test_values_of_any_rank_arrive_and_return_whole(on, tmp_path, shape):
    (path := tmp_path / "net.param").write_text("7767517\n2 2\nInput x 0 1 x\nAbsVal y 1 1 x y\n")
    with layerscope.prepare(layerscope.load(path), f"ncnn,on={on}", {"x": shape}) as runner:
        x = noise(shape)
        assert np.array_equal(runner.run({"x": x})["y"], abs(x))
        x *= 2
        assert np.array_equal(runner.run({"x": x})["y"], abs(x))


def test_blobs_equal_the_local_ones_to_the_bit(board, branching, tmp_path_factory):
    int8 = quantized(tmp_path_factory.mktemp("int8"), [300] * 4)
    for case in (replace(branching, blobs=("a", "relu", "add", "pool")), int8):
        here, there = (asking.infer(case, f"ncnn,threads=1,on={on}") for on in ("local", board))
        assert {x: here[x].tobytes() for x in here} == {x: there[x].tobytes() for x in there}


@pytest.mark.parametrize(("precision", "fetched"), [("fp32", 6), ("bf16", 8)])
def test_the_outputs_of_a_split_are_not_fetched_each(named, branching, monkeypatch, precision, fetched):
    """Beside the pooling, each of three layers is fetched twice: as it runs alone, and after the others."""
    if f"precision={precision}" in engine("ncnn").devices_on("box")[0].lacks:
        pytest.skip(f"ncnn has no {precision} here")
    sizes, ask = [], link.Link.ask

    def counting(*request, **options):
        sizes.append(len((reply := ask(*request, **options)).data))
        return reply

    monkeypatch.setattr(link.Link, "ask", counting)
    run = asking.profile(branching, f"ncnn,precision={precision},on=box", "reference", runs=1)
    assert sum(size // (4 * 16 * 12 * 12) for size in sizes) == fetched
    assert (layer_rows(run)["s"].local_rel_error > 0) == (precision == "bf16")


def test_memory_is_that_of_the_model_whatever_ran_before(on, tmp_path):
    def peak(side):
        case = saved_model(tmp_path, noise((16, side, side)), conv("a", "x", 16, 64, kernel=1), "Pooling p a>p 4=1")
        return asking.profile(case, f"ncnn,threads=1,on={on}", "none", runs=1).peak_bytes / (
            (16 + 64) * side * side * 4
        )

    assert all(0.9 < peak(side) < 2.5 for side in (256, 128))


def test_vulkan_has_times_memory_and_blobs_through_sshd(board, branching):
    if not engine("ncnn-vulkan").devices():
        pytest.skip("ncnn finds no Vulkan device")
    run = asking.profile(branching, f"ncnn-vulkan,on={board}", "reference", runs=1)
    assert all(row.rel_error < 1e-4 and row.time_ms >= 0 for row in layer_rows(run).values())
    assert min(run.total_ms, run.peak_bytes, layer_rows(run)["a"].time_ms) > 0
    assert "untimed" not in topics(run)


def test_a_custom_layer_is_computed_here_and_left_out_of_the_devices_time(on, tmp_path):
    case = saved_model(tmp_path, noise((3, 8, 8)), "ReLU a x>a", "YoloV5Focus focus a>focus", conv("c", "focus", 12, 4))
    run = asking.profile(case, f"ncnn,on={on}", "reference", runs=1)
    assert run.output_error < 1e-4
    assert [name for name, row in layer_rows(run).items() if row.time_ms is None] == ["focus"]


def test_names_in_any_encoding_run(named, tmp_path):
    path = tmp_path / os.fsdecode("模型.param".encode("gbk"))
    path.write_bytes("7767517\n2 2\nInput 输入 0 1 输入 0=4\nAbsVal 层 1 1 输入 输出\n".encode("gbk"))
    path.with_suffix(".bin").write_bytes(b"")
    model = layerscope.load(path)
    for on in ("local", "box"):
        with layerscope.prepare(model, f"ncnn,on={on}") as runner:
            assert runner.run({model.inputs[0]: [-1, 2, -3, 4]})[model.outputs[0]].tolist() == [1, 2, 3, 4]


def test_weights_are_sent_once_and_the_least_recently_used_give_way(named, tmp_path, monkeypatch):
    sent, store = [], transport.Transport.store
    monkeypatch.setattr(transport.Transport, "store", lambda self, file: sent.append(file) or store(self, file))
    monkeypatch.setattr(transport, "FOLDER_BYTES", 2 * (4 + 4 * 72))

    def run(value):
        weights = [FP32_TAG, np.full(72, value, np.float32)]
        case = saved_model(tmp_path, np.ones((8, 1, 1)), conv("c", "x", 8, 8, kernel=1), weights=weights)
        assert asking.infer(case, "ncnn,on=box")["c"].ravel().tolist() == [9 * value] * 8
        time.sleep(0.02)  # files' times are coarse
        return len(sent)

    assert [run(value) for value in (1, 1, 2, 1, 3)] == [1, 1, 2, 2, 3]
    link.disconnect()
    assert [run(value) for value in (1, 3, 2)] == [3, 3, 4]
    assert len(list(named.iterdir())) == 2


def test_a_sweep_tries_the_devices_own_options(named, branching, monkeypatch):
    model = asking.opened(branching).model
    (cpu,) = engine("ncnn").devices_on("box")
    eight = replace(cpu, cores=8, lacks={"precision=bf16": "no"})
    found = {"ncnn": [eight], "ncnn-vulkan": [replace(eight, engine="ncnn-vulkan")]}
    monkeypatch.setattr(type(engine("ncnn")), "devices_on", lambda self, *_: found[self.traits.name])
    configs = configs_to_try(model, [Config("ncnn", on="box")])
    assert {config.on for config in configs} == {"box"}
    tried = {f"{key}={value}" for config in configs for key, value in config.settings().items()}
    assert {"threads=1", "threads=4", "cores=little", "cores=all", "precision=fp16a", "conv=winograd43"} <= tried
    assert Config("ncnn-vulkan", "fp16s", on="box") in configs
    assert not {"precision=bf16", "cores=big"} & tried


def test_fix_searches_and_verifies_through_sshd(board, tmp_path):
    config = f"ncnn-vulkan,precision=fp16s,on={board}"
    if not engine("ncnn-vulkan").devices():
        pytest.skip("ncnn finds no Vulkan device")
    result = asking.fix(big_sum(tmp_path), config, 1e-2, str(tmp_path / "cured.param"))
    assert result.masks
    assert result.verified
    assert config in result.verification
    cured = replace(result.spec, path=str(tmp_path / "cured.param"), weights=None, masks=())
    assert asking.profile(cured, config, "reference", runs=1).output_error < 1e-2


def test_an_arm_overflow_is_seen_and_cured_on_the_emulated_device(arm, tmp_path):
    case = saved_model(tmp_path, 1500 + noise((8, 7, 7)), "Pooling mean x>mean 0=1 1=7", "AbsVal y mean>y")
    config = f"ncnn,precision=fp16a,threads=1,on={arm}"
    run = asking.profile(case, config, "reference", runs=1)
    assert (run.output_error, run.emulated, run.peak_bytes) == (np.inf, True, None)
    assert "aarch64" in run.device
    result = asking.fix(case, config, 1e-2, str(tmp_path / "cured.param"))
    assert result.verified
    assert config in result.verification
    cured = replace(case, path=str(tmp_path / "cured.param"))
    assert asking.profile(cured, config, "reference", runs=1).output_error < 1e-2


def test_an_option_that_the_library_cannot_switch_is_refused(named, branching, monkeypatch):
    option = net.Net.option
    monkeypatch.setattr(net.Net, "option", lambda self, name, *x: None if "43" in name else option(self, name, *x))
    assert asking.infer(branching, "ncnn,on=box,conv=gemm")
    with pytest.raises(layerscope.Error, match=r"conv=winograd23 is not available.*no switch"):
        asking.infer(branching, "ncnn,on=box,conv=winograd23")


def test_devices_are_named_listed_and_removed(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    touch = ["sh", "-c", f"touch {tmp_path}/connected", "--flag", "-1"]
    assert main(["devices", "--add", "pi-4", "--", *touch]) == main(["devices"]) == 0
    assert "on=pi-4" in capsys.readouterr().out
    assert link.transport_for("pi-4").command("line") == [*touch, "line"]
    assert not (tmp_path / "connected").exists()
    assert main(["devices", "--remove", "pi-4"]) == 0
    for words in (["--remove", "pi-4"], ["--add", "adb", "--", "sh"], ["--add", "a,b", "--", "sh"], ["--add", "pi"]):
        assert main(["devices", *words]) == 2
