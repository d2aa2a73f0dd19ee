import pytest
from graphs import conv, graph, layer_rows, source

from layerscope import InputError
from layerscope.engine.results.comparison import match_layers
from layerscope.engine.tasks.describe import describe
from layerscope.engine.tasks.import_log import import_log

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
    run = import_log(tmp_path / "log.txt", model)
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
    row = layer_rows(import_log(tmp_path / "log.txt", model))["a"]
    assert (row.time_ms, row.engine) == (1.5, "ncnn-vulkan")


def test_a_log_of_another_input_size_gives_no_rate(model, tmp_path):
    (tmp_path / "log.txt").write_text("Convolution a 1.00ms | [ 80, 60, 3 *1] -> [ 80, 60, 4 *4]\n")
    row = layer_rows(import_log(tmp_path / "log.txt", model))["a"]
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
