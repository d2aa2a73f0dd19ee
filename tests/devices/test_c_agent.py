"""What only the C agent does. `make test-devices` runs these, and the runner's own tests, on a real libncnn.so."""

import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import asking
import numpy as np
import pytest
from graphs import conv, layer_rows, noise
from troubled import open_model, saved_model

from layerscope import Error
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.runners.ncnn import link, protocol
from layerscope.engine.runners.ncnn.android import library
from layerscope.engine.runners.ncnn.android.escaping import escaped
from layerscope.engine.runners.ncnn.devices import devices
from layerscope.engine.runners.ncnn.net import Net
from layerscope.engine.runners.ncnn.protocol import Act, Action, Code, Status

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("phone_with_ncnn")]

ON_PHONE = "ncnn,threads=1,on=adb"
FLAGS = ["winograd_convolution", "sgemm_convolution", "bf16_storage", "packing_layout"]
FLAGS += ["fp16_packed", "fp16_storage", "fp16_arithmetic"]


def without(folder, *symbols):
    """Remembers a copy of the library that lacks these."""
    code = Path(os.environ["LAYERSCOPE_HOST_NCNN"]).read_bytes()
    for symbol in symbols:
        assert symbol.encode() in code
        code = code.replace(symbol.encode(), symbol.upper().encode())
    (folder / "libncnn.so").write_bytes(code)
    library.remember(folder / "libncnn.so")


def new_net():
    return Net(link.connect(config := Config.parse(ON_PHONE)), config)


def test_flags_are_reached_in_a_library_without_setters(tmp_path):
    model = saved_model(tmp_path, noise((16, 12, 12)), conv("a", "x", 16, 16))
    configs = [f"{ON_PHONE},{setting}" for setting in ("conv=winograd23", "conv=winograd63", "conv=gemm")]
    expected = [asking.infer(model, config)["a"].tobytes() for config in configs]
    assert len(set(expected)) == len(configs)
    without(tmp_path, *(f"ncnn_option_set_use_{flag}" for flag in FLAGS))
    assert [asking.infer(model, config)["a"].tobytes() for config in configs] == expected
    net = new_net()
    for chosen in FLAGS:  # ncnn's own getters read them back
        for flag in FLAGS:
            net.option(f"use_{flag}", flag == chosen)
        assert [flag for flag in FLAGS if net.option(f"use_{flag}")] == [chosen]
    assert net.option("use_no_such_thing", 1) is None


def test_a_library_that_lacks_a_function_or_a_layer_type_is_refused_by_name(tmp_path):
    with pytest.raises(Error, match=r"built without .HardSwish.*TanH"):
        asking.infer(saved_model(tmp_path, noise((1, 2, 2)), "TanH a x>a", "HardSwish b a>b"), ON_PHONE)
    with pytest.raises(Error, match="needs a build with Vulkan"):
        asking.infer(saved_model(tmp_path, noise((1, 2, 2)), "ReLU a x>a"), "ncnn-vulkan,on=adb")
    without(tmp_path, "ncnn_mat_get_cstep")
    with pytest.raises(Error, match=r"does not export ncnn_mat_get_cstep.*--library"):
        new_net()


def test_the_gpus_of_a_library_with_vulkan_are_listed_with_its_default_first(tmp_path):
    """The functions have ncnn's signatures, and no GPU behind them."""
    (tmp_path / "gpus.cpp").write_text("""namespace ncnn {
        struct GpuInfo { int index; const char* device_name() const; int type() const; } infos[] = {{0}, {1}};
        const char* GpuInfo::device_name() const { return index ? "Mali-G710" : "SwiftShader"; }
        int GpuInfo::type() const { return index ? 1 : 3; }
        const GpuInfo& get_gpu_info(int index) { return infos[index]; }
        int get_gpu_count() { return 2; }
        int get_default_gpu_index() { return 1; }
        struct Net { void set_vulkan_device(int); };
        void Net::set_vulkan_device(int) {}
        const char* exported = "ncnn_net_get_option";
    }""")
    real = Path(os.environ["LAYERSCOPE_HOST_NCNN"]).resolve()
    (tmp_path / "libncnn.so.1").symlink_to(real)
    flags = ["-shared", "-fPIC", "-o", "libncnn.so", f"-Wl,--no-as-needed,-rpath,{tmp_path}"]
    subprocess.run(["c++", *flags, "gpus.cpp", real], cwd=tmp_path, check=True)
    library.remember(tmp_path / "libncnn.so")
    found = [(gpu.index, gpu.software, gpu.name.split(", ")[1]) for gpu in devices(on_gpu=True, on="adb")]
    assert found == [(1, False, "Mali-G710"), (0, True, "SwiftShader")]


def test_a_crash_names_the_inner_types_that_the_library_lacks(tmp_path):
    fused = saved_model(tmp_path, noise((4, 4, 4)), conv("a", "x", 4, 4, more="9=5"))
    with pytest.raises(Error, match=r"segmentation fault.*lacks .*Mish.*inside other layers"):
        asking.infer(fused, ON_PHONE)
    assert asking.infer(saved_model(tmp_path, -np.ones((1, 1, 1)), "ReLU a x>a"), ON_PHONE)["a"] == 0


def test_a_binary_graph_has_the_texts_values_and_memory_is_measured(tmp_path):
    text = saved_model(tmp_path, noise((16, 256, 256)), conv("a", "x", 16, 16, kernel=1))
    binary = replace(text, path=str(write_model(open_model(text), tmp_path / "packed.param.bin")[0]))
    assert np.array_equal(*(next(iter(asking.infer(model, ON_PHONE).values())) for model in (text, binary)))
    run = asking.profile(text, ON_PHONE, runs=1)
    assert layer_rows(run)["a"].output_bytes == 4 << 20
    assert 8 << 20 < run.peak_bytes < 32 << 20


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (2, 7, 3, 5)])
def test_values_of_any_shape_come_back_whole(shape, dtype):
    net, value = new_net(), np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    assert net.load_graph(b"7767517\n1 1\nInput x 0 1 x\n")
    assert net.load_weights(None)
    actions = [Action(Act.HOLD, 0, value), Action(Act.BEGIN), Action(Act.FEED), Action(Act.FETCH)]
    if dtype == np.int8:  # this build has no int8, and cannot widen it
        stored = net.run([*actions[:3], Action(Act.STEP)])[1][-1]
        assert (stored.bits, stored.elements) == (8, value.size)
    else:
        assert np.array_equal(net.run(actions)[1][-1].value, value)


def test_malformed_requests_are_refused_and_the_agent_lives():
    net, chance, statuses = new_net(), random.Random(0), set()
    assert net.load_graph(b"7767517\n2 2\nInput x 0 1 x\nReLU y 1 1 x y\n")
    assert net.load_weights(None)
    for _ in range(5000):
        code = chance.choice([0, Code.HAS, Code.READ, Code.OPTION, *[Code.RUN] * 8, 99])
        numbers = chance.choices(
            [-(2**63), -4, -1, 0, 1, 1, 1, 1, 2, 3, 4, 7, 256, 2**40], k=chance.choice([0, 1, 8, 15])
        )
        try:
            statuses.add(net.link.ask(code, [net._slot, *numbers], chance.randbytes(chance.choice([0, 3, 64]))).status)
        except Error as error:
            statuses.add(Status.FAILED)
            assert net.link.alive, (error, code, numbers)  # noqa: PT017
    assert statuses == {Status.DONE, Status.FAILED, Status.UNSUPPORTED}


def test_the_agent_ends_with_its_input_while_ncnn_hangs(c_agent, tmp_path):
    os.mkfifo(endless := tmp_path / "weights")
    command = [c_agent, os.path.abspath(os.environ["LAYERSCOPE_HOST_NCNN"])]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0) as agent:
        try:
            for code, numbers, data in [(Code.NET, [0, -1], b""), (Code.WEIGHTS, [0], bytes(endless))]:
                agent.stdin.write(escaped(protocol.header(code, numbers, len(data)) + data))
            with pytest.raises(subprocess.TimeoutExpired):
                agent.wait(0.5)
            agent.stdin.close()
            assert agent.wait(20) == 0
        finally:
            agent.kill()
