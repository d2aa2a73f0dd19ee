import asking
import pytest
from graphs import conv, graph, layer_rows, source

from layerscope import InputError, load
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.comparison import match_layers
from layerscope.engine.study.describe import describe
from layerscope.engine.tasks.import_log import import_log
from layerscope.engine.tasks.profile import with_speed_findings

LOOP = """\
{prefix}Convolution              a                     {time}ms    |     [  8,   6,   3 *1] -> [  8,   6,   2 *8]   kernel: 3 x 3
{prefix}ReLU                     b                         0.25ms    |
{prefix}Softmax                  stranger                  9.00ms    |
loop done in 12ms
"""  # noqa: E501


def info(folder, *lines):
    return describe(graph(folder, source((3, 6, 8)), *lines), {"x": (3, 6, 8)})


@pytest.fixture
def model(tmp_path):
    return info(tmp_path, conv("a", "x", 3, 16), "ReLU b a>b", "TanH c b>c")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("prefix", ["", "03-14 09:26:53.589  4242  4242 W ncnn    : ", "\x1b[33mW/ncnn(42):"])
def test_a_log_becomes_a_run_of_medians(model, tmp_path, prefix, encoding):
    text = "".join(LOOP.format(prefix=prefix, time=time) for time in ("30.00", "1.00", "2,00"))
    (tmp_path / "log.txt").write_text(text, encoding, newline="\r\n")
    (run,) = import_log(tmp_path / "log.txt", model)
    rows = layer_rows(run)
    assert [row.time_ms for row in rows.values()] == [None, 2, 0.25, None]
    assert (rows["a"].shape, rows["a"].pack, rows["a"].engine) == ("16x6x8", 8, "ncnn")
    assert (run.total_ms, run.samples_ms) == (2.25, (30.25, 1.25, 2.25))
    assert [item.text for item in run.findings] == [
        'In the log but not in the model: "stranger".',
        'Not in the log: "c".',
    ]


def test_microseconds_come_from_the_gpu(model, tmp_path):
    (tmp_path / "log.txt").write_text("Convolution              a                                   1500us    |\n")
    row = layer_rows(import_log(tmp_path / "log.txt", model)[0])["a"]
    assert (row.time_ms, row.engine) == (1.5, "ncnn-vulkan")


def test_a_log_of_another_input_size_gives_no_rate(model, tmp_path):
    (tmp_path / "log.txt").write_text("Convolution a 1.00ms | [ 80, 60, 3 *1] -> [ 80, 60, 4 *4]\n")
    row = layer_rows(import_log(tmp_path / "log.txt", model)[0])["a"]
    assert (row.shape, row.gflops) == ("16x60x80", None)
    assert "16x6x8" in row.note


@pytest.mark.parametrize(("text", "message"), [("hello\n", "NCNN_BENCHMARK"), ("PReLU b 1.00ms |\n", 'It times "b"')])
def test_a_log_that_times_no_layer_is_refused(model, tmp_path, text, message):
    (tmp_path / "log.txt").write_text(text)
    with pytest.raises(InputError, match=rf"log\.txt.*{message}"):
        import_log(tmp_path / "log.txt", model)


def test_layers_match_by_name_and_then_by_blob(model, tmp_path):
    optimized = info(tmp_path, "Convolution a x>b 0=16 1=3 4=1 5=1 6=432 9=1", "TanH renamed b>c")
    assert match_layers(model, optimized) == {0: 0, 1: 1, 3: 2}


def loops(time, count=5, unit="ms", size=8, layers=("Convolution a", "ReLU b", "TanH c"), after=""):
    shapes = f" [{size:3},   6,   2 *8] -> [{size:3},   6,   2 *8]" if unit == "ms" else ""
    return ("".join(f"{layer:40} {time:8.2f}{unit}    |{shapes}\n" for layer in layers) + after) * count


def summary(name, average):
    return f"{name:>20}  min = {0:7.2f}  max = {99:7.2f}  avg = {average:7.2f}\n"


def runs_of(text, model, folder):
    (folder / "log.txt").write_text(text, "utf-8")
    return import_log(folder / "log.txt", model)


DONE = "frame 17 took 3.5 ms\n"
FALLING_BACK = loops(1000, 1, "us", layers=["Convolution a", "TanH c"]) + loops(2, 1, layers=["ReLU b"])
SERIES = {
    "models": (
        loops(1) + summary("m", 3) + loops(1) + summary("m_int8", 4),
        {"log of ncnn (m)": 3, "log of ncnn (m_int8)": 4},
    ),
    "pasted from a web page": (
        (loops(1) + summary("m", 3) + loops(1) + summary("n", 4)).replace(" ", "\xa0"),
        {"log of ncnn (m)": 3, "log of ncnn (n)": 4},
    ),
    "engines": (loops(9) + loops(1000, unit="us"), {"log of ncnn": 27, "log of ncnn-vulkan": 3}),
    "a layer that falls back": (FALLING_BACK * 4, {"log of ncnn-vulkan": 4}),
    "sizes in turns": (
        (loops(1, 1) + loops(8, 1, size=64)) * 3,
        {"log of ncnn (16x6x8)": 3, "log of ncnn (16x6x64)": 24},
    ),
    "threads": (
        loops(4, 2, after=DONE).join(["num_threads = 1\n", "num_threads = 4\n"]) + loops(1, 2),
        {"log of ncnn (threads=1)": 12, "log of ncnn (threads=4)": 3},
    ),
    "text between different times": (
        "fp32\n" + loops(4, after=DONE) + "fp16\n" + loops(1, after=DONE) + "fp32\n" + loops(4, after=DONE),
        {f"log of ncnn (part {part})": total for part, total in enumerate((12, 3, 12), 1)},
    ),
    "text between like times": (loops(1) + "GC freed 2 MB\n" + loops(1.05), {"log of ncnn": 3.075}),
    "throttling": (loops(1, 6, after=DONE) + loops(2, after=DONE), {"log of ncnn": 3}),
    "warming up": ("loop_count = 2\n" + loops(9, 8) + loops(1, 2) + summary("m", 3), {"log of ncnn": 3}),
    "cut at both ends": (
        loops(9, 1, layers=["TanH c"]) + loops(1, 2) + loops(9, 1, layers=["Convolution a"]),
        {"log of ncnn": 3},
    ),
    "another model with one name in common": (
        loops(1) + summary("m", 3) + loops(9, 9, size=4, layers=["Convolution a", "Pooling p"]) + summary("other", 18),
        {"log of ncnn": 3},
    ),
}


@pytest.mark.parametrize("name", SERIES)
def test_loops_are_never_blended(model, tmp_path, name):
    text, totals = SERIES[name]
    assert {run.config: run.total_ms for run in runs_of(text, model, tmp_path)} == pytest.approx(totals)


def test_the_time_beyond_the_layers_is_a_row(model, tmp_path):
    (run,) = runs_of(loops(2000, unit="us") + summary("m", 24), model, tmp_path)
    assert (run.total_ms, run.steps[-1].kind, run.steps[-1].time_ms, run.steps[-1].time_share) == (
        24,
        "other",
        18,
        0.75,
    )


def test_the_shapes_of_2020_tell_sizes_apart(model, tmp_path):
    line = "Convolution a {}.00ms |    feature_map: {:4} x 6       inch:    3 *1    outch:    4 *4     kernel: 3 x 3\n"
    own, larger = (layer_rows(run)["a"] for run in runs_of(line.format(1, 8) + line.format(9, 80), model, tmp_path))
    assert (own.shape, own.pack, own.flops) == ("16x6x8", 4, model.layers[1].flops)
    assert (larger.shape, larger.time_ms, larger.flops) == ("", 9, None)


def test_names_in_gbk_match(tmp_path):
    (tmp_path / "net.param").write_text("7767517\n2 2\nInput x 0 1 x\nReLU 卷积|亅 1 1 x y\n", "gbk")
    (tmp_path / "log.txt").write_text("ReLU 卷积|亅 1.50ms |\n", "gbk")
    (run,) = import_log(tmp_path / "log.txt", describe(load(tmp_path / "net.param"), {}))
    assert (run.total_ms, run.findings) == (1.5, ())


def test_a_log_gets_the_findings_about_speed(model, tmp_path):
    workload = asking.opened(Spec(str(tmp_path / "net.param")))
    (run,) = with_speed_findings(workload, runs_of(FALLING_BACK, model, tmp_path))
    assert [(finding.topic, finding.layer_index) for finding in run.findings] == [("crossing", 2), ("merge", 2)]
    assert "2.00 ms, 50% of the run" in run.findings[0].text
