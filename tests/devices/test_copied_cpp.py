"""The file that "Copy as C++" gives compiles against real ncnn, and dumps what the run computed."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import asking
import numpy as np
import pytest
from graphs import conv, source, with_weights, write_graph
from PIL import Image

from layerscope.engine.inputs.made_up import picture
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.runners.ncnn.settings import ncnn_program

PIXELS = picture("photo", (3, 31, 50)).transpose(1, 2, 0).astype(np.uint8)
LAYERS = source((3, 18, 22)), "YoloV5Focus f x>f", conv("c", "f", 12, 5), "Split s c>y,d", 'ReLU r d>z"??/犬'
MAIN = """
int main()
{
    std::vector<unsigned char> rgb(31 * 50 * 3);
    ncnn::Net net;
    std::vector<ncnn::Mat> outputs;
    if (fread(rgb.data(), 1, rgb.size(), stdin) != rgb.size()) return 2;
    return load_net(net) || run_net(net, rgb.data(), 50, 31, outputs);
}
"""


def spec_in(folder, **given):
    Image.fromarray(PIXELS).save(folder / "photo.png")
    path = with_weights(write_graph(folder / "net.param", *LAYERS))
    return Spec(str(path), inputs=(InputSpec(file=str(folder / "photo.png"), **given),))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "given",
    [
        {"fit": "letterbox", "norm": (1 / 255,)},
        {"fit": "crop", "bgr": True, "mean": (104, 117, 123)},
        {"mean": (127.5,), "norm": (1 / 128,)},
    ],
)
def test_the_copied_file_compiles_checks_its_calls_and_dumps_the_runs_values(tmp_path, given):
    if not (library := os.environ.get("LAYERSCOPE_HOST_NCNN")):
        pytest.skip("`make test-devices` builds a libncnn.so")
    spec, built = spec_in(tmp_path, **given), Path(library).resolve().parent
    on_a_phone = replace(asking.profile(spec, "cpu", runs=1), config="ncnn,threads=2,on=adb")  # which binds cores
    (tmp_path / "app.cpp").write_text(ncnn_program(on_a_phone, spec) + MAIN)
    flags = "-std=c++11", "-Wall", "-Werror", '-DDUMP_FILE="app.raw"', f"-Wl,-rpath,{built}/build/src"
    headers = f"-isystem{built}/source/src", f"-isystem{built}/build/src"
    subprocess.run(["c++", "app.cpp", built / "libncnn.so", *flags, *headers], cwd=tmp_path, check=True)
    subprocess.run(["./a.out"], input=PIXELS.tobytes(), cwd=tmp_path, check=True)
    run = asking.profile(spec, "cpu", str(tmp_path / "app.raw"), runs=1)
    assert run.output_error < 1e-5
    assert not run.unjudged
    (tmp_path / "net.bin").unlink()
    failed = subprocess.run(["./a.out"], input=PIXELS.tobytes(), cwd=tmp_path, capture_output=True, check=False)
    assert failed.returncode == 1
    assert b"load_model failed" in failed.stderr


def test_a_models_names_stay_text_and_its_own_layers_are_registered(tmp_path):
    spec = spec_in(tmp_path)
    run = asking.profile(spec, "cpu", runs=1)
    layers = (*run.info.layers[:-1], replace(run.info.layers[-1], type='my.Op");exit(0);//'))
    code = ncnn_program(replace(run, info=replace(run.info, layers=layers)), spec)
    assert 'register_custom_layer("YoloV5Focus", YoloV5Focus_layer_creator)' in code
    assert r'register_custom_layer("my.Op\042);exit(0);//", my_Op___exit_0_____layer_creator)' in code
    assert r'extract("z\042\077\077/\347\212\254", outputs[1])' in code
