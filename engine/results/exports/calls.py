"""The C++ that loads a run's model in ncnn, feeds its input and extracts its blobs."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from textwrap import indent

from ...ir.tensor import DType, Shape
from ...model.metadata import as_exported
from ...model.spec import InputSpec, Spec, specs_by_blob
from ..run import ModelInfo

_PIXELS = {1: "RGB2GRAY", 3: "RGB", 4: "RGB2RGBA"}
_BGR_PIXELS = {1: "RGB2GRAY", 3: "RGB2BGR", 4: "RGB2BGRA"}
_HEAD = """\
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "cpu.h"
#include "layer.h"
#include "layer_type.h"
#include "net.h"

static int failed(const char* step)
{
    fprintf(stderr, "ncnn: %s failed\\n", step);
    return -1;
}
"""
_FOCUS = """\
// Gathers each block of 2 x 2 pixels into channels.
class YoloV5Focus : public ncnn::Layer
{
public:
    YoloV5Focus() { one_blob_only = true; }

    int forward(const ncnn::Mat& in, ncnn::Mat& out, const ncnn::Option& opt) const override
    {
        out.create(in.w / 2, in.h / 2, in.c * 4, 4u, opt.blob_allocator);
        if (out.empty()) return -100;
        for (int q = 0; q < out.c; q++)
            for (int y = 0; y < out.h; y++)
            {
                const int corner = q / in.c;
                const float* from = in.channel(q % in.c).row(2 * y + corner % 2) + corner / 2;
                float* to = out.channel(q).row(y);
                for (int x = 0; x < out.w; x++) to[x] = from[2 * x];
            }
        return 0;
    }
};
DEFINE_LAYER_CREATOR(YoloV5Focus)
"""
_DUMP = """\
#ifdef DUMP_FILE
    // Compile with -DDUMP_FILE='"app.raw"' for a file to give to layerscope profile --baseline.
    FILE* dump = fopen(DUMP_FILE, "wb");
    if (!dump) return failed("opening " DUMP_FILE);
    for (const ncnn::Mat& mat : {%s})
        for (int q = 0; q < mat.c; q++) fwrite(mat.channel(q).data, 4, (size_t)mat.w * mat.h * mat.d, dump);
    if (ferror(dump) | fclose(dump)) return failed("writing " DUMP_FILE);
#endif"""


def ncnn_source(model: ModelInfo, spec: Spec, settings: str, built_in: Collection[str]) -> str:
    """Returns a C++ file with the functions `load_net` and `run_net`.

    `settings` are the statements that set up an `ncnn::Net net`, and `built_in` the layer types that ncnn has.
    """
    custom = [type for type in dict.fromkeys(layer.type for layer in model.layers) if type not in built_in]
    parts = [_HEAD, *(_FOCUS if type == "YoloV5Focus" else _declaration(type) for type in custom)]
    parts.append(_function("Returns 0 on success.", "load_net(ncnn::Net& net)", _loading(model, settings, custom)))
    comment = "rgb: an upright picture of w x h pixels, three bytes each, without gaps. Returns 0 on success."
    signature = "run_net(const ncnn::Net& net, const unsigned char* rgb, int w, int h, std::vector<ncnn::Mat>& outputs)"
    return "\n".join([*parts, _function(comment, signature, _running(model, spec))])


def float_list(values: Iterable[float]) -> str:
    """Returns an initialiser such as {0.5f, 1.0f}."""
    return "{" + ", ".join(f"{float(f'{value:.9g}')}f" for value in values) + "}"


def _function(comment: str, signature: str, lines: Iterable[str]) -> str:
    body = "\n".join(line if line.startswith("#") else indent(line, "    ") for line in [*lines, "return 0;"])
    return f"// {comment}\nint {signature}\n{{\n{body}\n}}\n"


def _checked(call: str, step: str) -> str:
    return f"if ({call} != 0) return failed({_quoted(step)});"


def _identifier(type: str) -> str:
    return re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", type)


def _declaration(type: str) -> str:
    name = _identifier(type)
    return f"// Your layer: DEFINE_LAYER_CREATOR({name}) defines this.\nncnn::Layer* {name}_layer_creator(void*);\n"


def _is_binary(model: ModelInfo) -> bool:
    """A binary graph has numbers in place of the names of its blobs and custom layers."""
    return model.path.lower().endswith(".bin")


def _loading(model: ModelInfo, settings: str, custom: Iterable[str]) -> Iterator[str]:
    yield settings.rstrip()
    for type in custom:
        number = re.fullmatch(r"Custom([0-9]+)", type) if _is_binary(model) else None
        key = f"ncnn::LayerType::CustomBit | {number[1]}" if number else _quoted(type)
        yield _checked(f"net.register_custom_layer({key}, {_identifier(type)}_layer_creator)", f"registering {type}")
    load = "load_param_bin" if _is_binary(model) else "load_param"
    yield _checked(f"net.{load}({_quoted(Path(model.path).name)})", load)
    yield _checked(f"net.load_model({_quoted(Path(model.weights_path or 'model.bin').name)})", "load_model")


def _running(model: ModelInfo, spec: Spec) -> Iterator[str]:
    def name(blob: str) -> str:
        return blob if _is_binary(model) and blob.isascii() and blob.isdecimal() else _quoted(blob)

    mats, outputs = [], spec.blobs or model.outputs
    yield "ncnn::Extractor ex = net.create_extractor();"
    for number, (blob, given) in enumerate(specs_by_blob(model, spec.inputs).items()):
        if blob in model.blobs:
            mats.append(mat := f"in{number}")
            given, info = as_exported(given, model.metadata), model.blobs[blob]
            is_photo = given.file and not given.names_an_array and len(info.shape) > 1
            is_picture = is_photo or (given.is_made_up and given.makes_picture(info.shape))
            yield ""
            yield from _picture(mat, given, info.shape) if is_picture else _array(mat, info.shape, info.dtype)
            yield _checked(f"ex.input({name(blob)}, {mat})", f"input {blob}")
    yield f"\noutputs.assign({len(outputs)}, ncnn::Mat());"
    for number, blob in enumerate(outputs):
        mats.append(f"outputs[{number}]")
        yield _checked(f"ex.extract({name(blob)}, {mats[-1]})", f"extract {blob}")
    yield "// Read an output channel by channel, as outputs[0].channel(q): there may be gaps between channels."
    yield _DUMP % ", ".join(mats)


def _array(mat: str, shape: Shape, dtype: DType) -> Iterator[str]:
    if not all(shape):
        yield f"ncnn::Mat {mat};  // an empty cache"
        return
    yield f"ncnn::Mat {mat}({', '.join(map(str, shape[::-1]))});"
    yield f"{mat}.fill({'0.f' if dtype is DType.FLOAT else '0'});  // put your values in, channel by channel"


def _picture(mat: str, given: InputSpec, shape: Shape) -> Iterator[str]:
    channels, height, width = (1, *shape)[-3:]
    kind = (_BGR_PIXELS if given.bgr else _PIXELS)[channels]
    source, stride, size = "rgb", "w, h", f"{width}, {height}"
    if given.fit in ("crop", "letterbox"):
        extreme = "max" if given.fit == "crop" else "min"
        yield f"const double {mat}_scale = std::{extreme}({width}.0 / w, {height}.0 / h);"
    if given.fit == "crop":
        yield f"const int {mat}_w = lrint({width} / {mat}_scale), {mat}_h = lrint({height} / {mat}_scale);"
        source, stride = f"rgb + ((h - {mat}_h) / 2 * w + (w - {mat}_w) / 2) * 3", f"{mat}_w, {mat}_h, w * 3"
    elif given.fit == "letterbox":
        size = f"lrint(w * {mat}_scale), lrint(h * {mat}_scale)"
    made = f"ncnn::Mat::from_pixels_resize({source}, ncnn::Mat::PIXEL_{kind}, {stride}, {size})"
    if given.fit == "letterbox":
        yield f"ncnn::Mat {mat}, {mat}_inner = {made};"
        yield f"const int {mat}_tall = {height} - {mat}_inner.h, {mat}_wide = {width} - {mat}_inner.w;"
        pads = ", ".join(f"{mat}_{side} / 2, ({mat}_{side} + 1) / 2" for side in ("tall", "wide"))
        yield f"ncnn::copy_make_border({mat}_inner, {mat}, {pads}, ncnn::BORDER_CONSTANT, 114.f);"
    else:
        yield f"ncnn::Mat {mat} = {made};"
    yield f'if ({mat}.empty()) return failed("from_pixels_resize");'
    if given.antialias:
        yield "// This run antialiased the picture, which ncnn does not."
    numbers = {key: values for key, values in (("mean", given.mean), ("norm", given.norm)) if values}
    for key, values in numbers.items():
        yield f"const float {mat}_{key}[{channels}] = {float_list((values * channels)[:channels])};"
    if numbers:
        arrays = ", ".join(f"{mat}_{key}" if key in numbers else "0" for key in ("mean", "norm"))
        yield f"{mat}.substract_mean_normalize({arrays});"
    elif given.is_made_up:
        yield "// This run had a made-up picture: add your model's mean and norm."


def _quoted(text: str) -> str:
    """Returns a string literal. All but plain characters are octal bytes, so that none can end it or be a trigraph."""
    data = text.encode(errors="surrogateescape")
    return '"' + "".join(chr(x) if 32 <= x < 127 and x not in b'"\\?' else f"\\{x:03o}" for x in data) + '"'
