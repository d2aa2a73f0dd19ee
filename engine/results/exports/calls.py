"""The C++ that feeds a run's input to ncnn and extracts its blobs."""

import json
from pathlib import Path

from ...ir.tensor import Shape
from ...model.spec import InputSpec, Spec, specs_by_blob
from ..run import ModelInfo

_PIXELS = {1: "RGB2GRAY", 3: "RGB", 4: "RGB2RGBA"}


def ncnn_calls(model: ModelInfo, spec: Spec) -> str:
    """They follow the settings of an `ncnn::Net net`. A binary graph has numbers in place of its blobs' names."""
    is_binary = model.path.lower().endswith(".bin")
    name = str if is_binary else _quoted
    lines = [
        f"net.load_param{'_bin' * is_binary}({_quoted(Path(model.path).name)});",
        f"net.load_model({_quoted(Path(model.weights_path or 'model.bin').name)});",
        "ncnn::Extractor ex = net.create_extractor();",
    ]
    for number, (blob, given) in enumerate(specs_by_blob(model, spec.inputs).items()):
        if blob in model.blobs:
            lines += ["", *_made(f"in{number}", given, model.blobs[blob].shape), f"ex.input({name(blob)}, in{number});"]
    for number, blob in enumerate(spec.blobs or model.outputs):
        lines += ["", f"ncnn::Mat out{number};", f"ex.extract({name(blob)}, out{number});"]
    return "\n".join(lines) + "\n"


def _made(mat: str, given: InputSpec, shape: Shape) -> list[str]:
    is_photo = given.file and not given.names_an_array and len(shape) > 1
    if not (is_photo or (given.is_made_up and given.makes_picture(shape))):
        extents = ", ".join(map(str, shape[::-1]))
        return [f"ncnn::Mat {mat}({extents});  // fill it" if all(shape) else f"ncnn::Mat {mat};  // an empty cache"]
    channels, height, width = (1, *shape)[-3:]
    kind = {3: "RGB2BGR", 4: "RGB2BGRA"}.get(channels, _PIXELS[1]) if given.bgr else _PIXELS[channels]
    lines = ["// rgb: an upright picture of w x h pixels, three bytes each"]
    source, stride, size = "rgb", "w, h", f"{width}, {height}"
    if given.fit in ("crop", "letterbox"):
        lines.append(
            f"const float {mat}_scale = std::{'max' if given.fit == 'crop' else 'min'}({width}.f / w, {height}.f / h);"
        )
    if given.fit == "crop":
        lines.append(f"const int {mat}_w = lrintf({width} / {mat}_scale), {mat}_h = lrintf({height} / {mat}_scale);")
        source, stride = f"rgb + ((h - {mat}_h) / 2 * w + (w - {mat}_w) / 2) * 3", f"{mat}_w, {mat}_h, w * 3"
    elif given.fit == "letterbox":
        size = f"lrintf(w * {mat}_scale), lrintf(h * {mat}_scale)"
    made = f"ncnn::Mat::from_pixels_resize({source}, ncnn::Mat::PIXEL_{kind}, {stride}, {size})"
    if given.fit == "letterbox":
        pads = (f"({n} - {mat}_inner.{x}{up}) / 2" for n, x in ((height, "h"), (width, "w")) for up in ("", " + 1"))
        border = f"ncnn::copy_make_border({mat}_inner, {mat}, {', '.join(pads)}, ncnn::BORDER_CONSTANT, 114.f);"
        lines += [f"ncnn::Mat {mat}, {mat}_inner = {made};", border]
    else:
        lines.append(f"ncnn::Mat {mat} = {made};")
    lines += ["// This run antialiased the picture, which ncnn does not."] * given.antialias
    if not (given.mean or given.norm):
        return lines + ["// This run had a made-up picture: add your model's mean and norm."] * given.is_made_up
    arrays = []
    for key, values in (("mean", given.mean), ("norm", given.norm)):
        numbers = ", ".join(f"{float(f'{value:.9g}')}f" for value in (values * channels)[:channels])
        lines += [f"const float {mat}_{key}[{channels}] = {{{numbers}}};"] * bool(values)
        arrays.append(f"{mat}_{key}" if values else "0")
    return [*lines, f"{mat}.substract_mean_normalize({', '.join(arrays)});"]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
