"""Mangled files may give a `layerscope.Error`, and nothing else.

Each parser gets a few hundred seeded cases. With FUZZ_SECONDS=600 in the environment, each goes on for that long.
"""

import io
import itertools
import os
import random
import re
import time
from contextlib import suppress

import numpy as np
import pytest
from formats.tiny import GRAPH, WEIGHTS, X, graph_of, opened, save, seeded
from PIL import ExifTags, Image

from layerscope.engine.formats import write
from layerscope.engine.formats.binary import format_binary
from layerscope.engine.formats.blocks import ENCODINGS
from layerscope.engine.formats.edit import edited
from layerscope.engine.formats.load import load
from layerscope.engine.formats.records import Record
from layerscope.engine.formats.write import format_text, write_model
from layerscope.engine.inputs.reading import input_shapes, read_inputs
from layerscope.engine.model.shapes import infer
from layerscope.engine.model.spec import InputSpec
from layerscope.engine.ops import OPS
from layerscope.engine.support.errors import Error

QUICK_CASES = 300
EDGES = [0, -1, -2, -233, -234, 233, 31, 32, 255, 256, 400, 65536, 2**31 - 1, -(2**31), -23300, -23406, *ENCODINGS]
WORDS = [*' \t\r\n\0=,"#.-e()', "\xa0", "\ufeff", "é", "inf", "nan", "1e999", "9" * 5000, "-23330=", "31=", *OPS]
TERMS = [
    *("0w", "0h", "0c", "1d", "0n", "9w", "0", "1", "-1", "2.5", "1e38", "2147483647", "-2147483648", "nan", "inf"),
    *("+", "-", "*", "/", "//", "max", "pow", "fmod", "remainder", "logaddexp", "atan2", "xor", "lshift", "rshift"),
    *("neg", "square", "sqrt", "rsqrt", "reciprocal", "log", "exp", "acos", "atanh", "cosh", "round", "floor", ""),
]


def mangled(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        at = rng.randrange(min(len(data), rng.choice([200, len(data)])) + 1)
        length = rng.choice([1, 1, 2, 4, 40, len(data)])
        match rng.randrange(6):
            case 0:
                data[at : at + min(length, 4)] = rng.randbytes(min(length, 4))
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = data[rng.randrange(len(data) + 1) :][:length]
            case 3:
                data[at & ~3 : (at & ~3) + 4] = rng.choice(EDGES).to_bytes(
                    4, rng.choice(["little", "big"]), signed=True
                )
            case 4:
                data[at:at] = rng.choice(WORDS).encode()
            case _ if number := re.compile(rb"[0-9]+").search(data, at):
                data[number.start() : number.end()] = str(rng.choice([*EDGES, *range(9)])).encode()
    return bytes(data)


def any_layer(rng):
    """A graph of one layer of any type, with parameters of the right types that need not make sense."""
    type = rng.choice(list(OPS))
    params = {}
    for param in OPS[type].declared().values():
        values = [
            rng.choice(EDGES if rng.random() < 0.1 else [0, 1, 1, 1, 2, 3, 4, 12]) for _ in range(rng.randrange(1, 5))
        ]
        if rng.random() < 0.5 and param.element is not str:
            params[param.id] = tuple(map(param.element, values)) if param.is_array else param.element(values[0])
    inputs, outputs = ["a", "b", "c"][: rng.choice([0, 1, 1, 1, 1, 2, 2, 3])], ["y", "z"][: rng.choice([1, 1, 1, 2])]
    return [Record(0, "Input", "in", [], ["a", "b", "c"]), Record(1, type, "layer", inputs, outputs, params)]


def use(path, rng):
    """Does with a model all that comes before running it."""
    model = load(path)
    shape = tuple(rng.choice([1, 2, 3, 4, 12]) for _ in range(rng.randrange(1, 5)))
    shapes = dict.fromkeys(model.inputs, shape) | input_shapes(model, [])
    try:
        inference = infer(model, shapes)
    except Error as error:
        raise AssertionError("shape inference never raises") from error
    for problem in (*model.problems, *inference.problems):
        str(problem).encode()
    for block in (block for layer in model.layers for block in layer.blocks if block.size < 10_000):
        with suppress(Error):
            assert block.read().shape == block.shape
    with suppress(Error):
        edited(model, {len(model.layers) - 1: {31: 3, 0: None}})
    format_text(write._records(write._choose(model, None), inference.shapes))  # all but the weights


def text_graphs(folder):
    originals = [GRAPH.encode(), GRAPH.encode(), GRAPH.replace("\n", " # note\r\n").encode("utf-16")]

    def attempt(rng):
        source = rng.choice(originals) if rng.random() < 0.5 else format_text(any_layer(rng)).encode()
        use(save(folder, source if rng.random() < 0.3 else mangled(source, rng), None), rng)

    return attempt


def binary_graphs(folder):
    original = write_model(opened(folder), folder / "net.param.bin")[0].read_bytes()

    def attempt(rng):
        source = original if rng.random() < 0.5 else format_binary(any_layer(rng))
        use(save(folder, mangled(source, rng), None, "net.param.bin"), rng)

    return attempt


def weights(folder):
    model = opened(folder)
    originals = [write_model(model, folder / "x.param", encoding=name)[1].read_bytes() for name in ("fp16", "bf16")]
    originals += [WEIGHTS, b"\1\0\0\0" + WEIGHTS[: 1024 + 56] + WEIGHTS[220:]]
    graphs = [GRAPH, GRAPH, GRAPH.replace("Clip", "Mystery"), GRAPH.replace("6=54", "6=54 8=102")]
    return lambda rng: use(save(folder, rng.choice(graphs), mangled(rng.choice(originals), rng)), rng)


def input_files(folder, originals):
    model = seeded(folder, "Input x 0 1 x", "Convolution y 1 1 x y 0=1 1=1 6=3")

    def attempt(rng):
        (folder / "input").write_bytes(mangled(rng.choice(originals), rng))
        specs = [InputSpec(file=folder / "input", shape=rng.choice([None, None, (3, 4, 5), (1, 2, 2)]))]
        shape = input_shapes(model, specs)["x"]
        if np.prod(shape) < 10**6:
            array = read_inputs(model, specs)["x"]
            assert (array.shape, array.dtype) == (shape, np.float32)

    return attempt


def written(save_to):
    file = io.BytesIO()
    save_to(file)
    return file.getvalue()


def arrays(folder):
    variants = [X, X[None].astype(">f8"), np.asfortranarray(X > 0), np.zeros(2, "i2,f4"), np.array([None]), X[0, 0, 0]]
    return input_files(folder, [written(lambda file, array=array: np.save(file, array)) for array in variants])


def images(folder):
    picture, exif = Image.effect_mandelbrot((9, 7), (-2, -1, 1, 1), 20), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    kinds = [
        "PNG RGBA",
        "PNG P",
        "PNG I;16",
        "JPEG RGB",
        "JPEG CMYK",
        "BMP RGB",
        "GIF P",
        "TIFF F",
        "WEBP RGB",
        "PPM L",
    ]
    originals = [
        written(lambda file, kind=kind, mode=mode: picture.convert(mode).save(file, kind, exif=exif))
        for kind, mode in map(str.split, kinds)
    ]
    return input_files(folder, originals)


def expressions(folder):
    def attempt(rng):
        terms = [rng.choice(TERMS) + rng.choice(",,,(()") for _ in range(rng.choice([1, 2, 3, 3, 4, 5, 7, 60]))]
        text = "".join(terms)[:-1].encode()
        text = (mangled(text, rng) if rng.random() < 0.2 else text).decode("latin-1")
        pairs = rng.choice(['Reshape 6="{}"', 'Interp 0=1 9="{}"', 'Crop 19="0" 20="{}" 21="0"']).split(" ", 1)
        layer = f"{pairs[0]} y 2 1 a b y {pairs[1].format(text)}"
        use(save(folder, graph_of("Input in 0 2 a b 0=4 1=3 2=2", layer), None), rng)

    return attempt


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("parser", [text_graphs, binary_graphs, weights, arrays, images, expressions])
def test_fuzz(tmp_path, parser):
    attempt, refused = parser(tmp_path), 0
    deadline = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    for seed in itertools.count():
        if seed >= QUICK_CASES and time.monotonic() > deadline:
            break
        try:
            attempt(random.Random(seed))
        except Error as error:
            str(error).encode()
            refused += 1
        except Exception as error:
            error.add_note(f"Seed {seed}; its files are in {tmp_path}")
            raise
    print(f"{parser.__name__}: {seed:,} cases, {refused:,} refused")
    assert 0 < refused < seed
