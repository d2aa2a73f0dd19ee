"""Adding releases of ncnn, and running in them."""

import os

import asking
import pytest
from graphs import conv, layer_rows, noise
from troubled import big_sum, need, saved_model

import layerscope
from layerscope.app.cli.main import main
from layerscope.engine.config import Config
from layerscope.engine.ir.backend import Unavailable
from layerscope.engine.results.run import UNPLACED
from layerscope.engine.runners.ncnn import versions
from layerscope.engine.runners.ncnn.settings import ncnn_settings
from layerscope.engine.tasks.requests import Profile

pytestmark = pytest.mark.usefixtures("brief_timing")

# This release takes every ReLU for a leaky one.
LEAKY = """
class Net(Net):
    def load_param(self, path):
        lines = [x + " 0=0.5" if x.startswith("ReLU") else x for x in open(path).read().splitlines()]
        open(path, "w").write("\\n".join(lines))
        return super().load_param(path)
"""
BEFORE_2024 = "def create_gpu_instance():\n    '''create_gpu_instance() -> int'''"


@pytest.fixture
def case(tmp_path):
    return saved_model(tmp_path, noise((8, 6, 6)), conv("c", "x", 8, 8, kernel=1), "ReLU relu c>relu", "TanH t relu>t")


@pytest.fixture
def last_with_images():
    """The real release, from the user's index."""
    need("ncnn-vulkan")
    try:
        versions.add(versions.LAST_WITH_IMAGES)
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    return f"ncnn-vulkan,version={versions.LAST_WITH_IMAGES}"


def test_a_release_is_added_listed_and_run(index, case, capsys):
    index.publish(20240820)
    assert main(["profile", case.path, "-c", "ncnn,version=20240820"]) == 2
    assert "layerscope devices --ncnn 20240820" in capsys.readouterr().err
    assert main(["devices", "--ncnn", "1.0.20240820"]) == 0
    assert "-c ncnn,version=20240820" in capsys.readouterr().out
    assert main(["devices"]) == 0
    assert "version=20240820" in capsys.readouterr().out
    old, new = (asking.profile(case, config, runs=1) for config in ("ncnn,version=20240820", "ncnn,version=auto"))
    assert old.ncnn_version == "1.0.20240820"
    assert "20240820" in old.device
    assert new.ncnn_version == f"1.0.{versions.installed()}"


def test_the_installed_release_needs_no_download(index, case):
    versions.add(versions.installed())
    assert versions.added() == []
    assert asking.infer(case, f"ncnn,version={versions.installed()}")


def test_a_failed_download_says_why_and_leaves_nothing(index):
    with pytest.raises(Unavailable, match=r"could not download ncnn 20240820.*Check your connection"):
        versions.add(20240820)
    index.publish(20240820, tag="cp27-cp27m-win32")
    index.publish(20241226)
    with pytest.raises(Unavailable, match=r"20240820 has no wheel for Python 3.*nearest that do: 20241226"):
        versions.add(20240820)
    assert not list(index.folder.glob("data/**/ncnn/*/*"))


@pytest.mark.parametrize("text", ["latest", "2024", "../20240820", "20240820 --pre", "٢٠٢٤٠٨٢٠"])
def test_a_version_is_a_date(text, capsys):
    assert main(["devices", "--ncnn", text]) == 2
    assert "date of its release" in capsys.readouterr().err
    with pytest.raises(layerscope.InputError, match="date of its release"):
        Config.parse(f"ncnn,version={text}")


def test_a_device_runs_its_own_version(case):
    with pytest.raises(layerscope.InputError, match="Leave version out"):
        asking.infer(case, "ncnn,version=20240820,on=adb")


def test_a_release_without_vulkan_says_so_and_runs_on_the_cpu(index, case, capsys):
    index.publish(20230223, "del get_gpu_count, create_gpu_instance")
    assert main(["devices", "--ncnn", "20230223"]) == 0
    assert "has no Vulkan" in capsys.readouterr().out
    with pytest.raises(Unavailable, match="20230223 has no Vulkan"):
        asking.infer(case, "ncnn-vulkan,version=20230223")
    assert asking.profile(case, "ncnn,version=20230223", runs=1).output_error < 1e-5


def test_a_release_before_2024_keeps_its_total_on_vulkan(index, case):
    need("ncnn-vulkan")
    index.publish(20231027, BEFORE_2024)
    versions.add(20231027)
    run = asking.profile(case, "ncnn-vulkan,version=20231027", runs=1)
    assert run.total_ms > 0
    assert layer_rows(run)["c"].time_ms is None
    assert "20231027 cannot be traced" in run.unclocked


def test_a_report_that_names_a_version_downloads_nothing(index, case, tmp_path, capsys):
    index.publish(20240820)
    saved = tmp_path / "old.json"
    layerscope.Report((asking.profile(case, "ncnn", runs=1),)).to_json(saved)
    saved.write_text(saved.read_text().replace('"ncnn",', '"ncnn,version=20240820",'))
    assert layerscope.Report.from_json(saved).runs[0].config == "ncnn,version=20240820"
    assert main(["profile", case.path, "--against", str(saved)]) == 2
    assert "--ncnn 20240820" in capsys.readouterr().err
    assert versions.added() == []


def test_two_versions_name_the_first_layer_that_changed(index, case):
    index.publish(20240820, LEAKY)
    versions.add(20240820)
    new, old = Profile(case, configs=[Config("ncnn"), Config("ncnn", version=20240820)], runs=1)().runs
    [finding] = [finding for finding in new.findings if finding.topic == "version-values"]
    assert new.info.layers[finding.layer_index].name == "relu"
    assert finding.text.startswith(f"From ncnn 1.0.20240820 to {new.ncnn_version}")
    assert not [finding for finding in old.findings if finding.topic.startswith("version")]


def test_a_cure_is_verified_in_the_chosen_version(index, tmp_path):
    need("ncnn-vulkan,precision=fp16s")
    index.publish(20240820)
    versions.add(20240820)
    outcome = asking.fix(big_sum(tmp_path), "ncnn-vulkan,precision=fp16s,version=20240820", 1e-2)
    assert outcome.verification.startswith("Verified in ncnn 1.0.20240820")


def test_alternatives_leave_out_what_each_version_lacks(last_with_images, case, tmp_path):
    words = [
        "-c",
        f"{last_with_images}/auto,storage=buffer/image",
        "--runs",
        "1",
        "--json",
        str(tmp_path / "runs.json"),
    ]
    assert main(["profile", case.path, *words]) == 0
    runs = layerscope.Report.from_json(tmp_path / "runs.json").runs
    images = "ncnn-vulkan,storage=image,version=20250503"
    assert [run.config for run in runs] == [last_with_images, images, "ncnn-vulkan"]
    assert {"version-values", "version-time"} <= {finding.topic for finding in runs[-1].findings}


@pytest.mark.parametrize("setting", ["storage=image", "pack=8"])
def test_what_ncnn_has_dropped_runs_in_the_last_release_that_has_it(last_with_images, case, setting):
    with pytest.raises(layerscope.InputError, match=f"{setting} is not available.*last ncnn that has it is 20250503"):
        asking.infer(case, f"ncnn-vulkan,{setting}")
    run = asking.profile(case, f"{last_with_images},{setting}", runs=1)
    assert run.output_error < 1e-5
    assert all(row.time_ms > 0 for row in layer_rows(run).values())
    assert UNPLACED not in {step.layer for step in run.steps}
    assert layer_rows(run)["c"].storage == ("image" if setting == "storage=image" else "buffer")
    option = "use_image_storage" if setting == "storage=image" else "use_shader_pack8"
    assert f"net.opt.{option} = true;" in ncnn_settings(run.config, "c++")


def test_a_layer_without_images_and_its_reader_are_left_unplaced(last_with_images, tmp_path):
    prior = "PriorBox prior l,r>prior -23300=1,4.0 7=0 9=-233 10=-233 11=-233.0 12=-233.0 13=0.5"
    lines = ["ReLU first x>first", "Split s first>l,r", prior, "AbsVal reader prior>reader", "TanH last reader>last"]
    run = asking.profile(saved_model(tmp_path, noise((4, 6, 6)), *lines), f"{last_with_images},storage=image", runs=1)
    rows = layer_rows(run)
    assert run.output_error < 1e-5
    assert rows["prior"].storage == "buffer"
    assert [name for name, row in rows.items() if row.time_ms is None] == ["prior", "reader"]
    assert "unplaced" in {finding.topic for finding in run.findings}
