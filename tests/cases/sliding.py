"""Layers with a window: convolutions, pooling, resizing and sampling."""

from dataclasses import replace
from math import prod

from .case import Case, chain, conv, layer, line, spell
from .dice import cases

_SIDES = {"w": ("left", "right"), "h": ("top", "bottom"), "d": ("front", "behind")}


def _axes_of(type):
    return {"1D": "w", "3D": "dhw"}.get(type[-2:], "hw")


def _window(dice, axes, dilates=True):
    """Parameters, the size of an input that suits them, and the size of a convolution's output."""
    params, sizes, places = {}, [], []
    for axis in axes:
        kernel, stride = dice.pick(1, 2, 3, 3, 3 if len(axes) == 3 else 5), dice.pick(1, 1, 2, 3)
        dilation = dice.pick(1, 1, 2) if dilates else 1
        pads = [dice.randint(0, min(kernel - (not dilates), 2)) for _ in range(2)]
        params |= {f"kernel_{axis}": kernel, f"stride_{axis}": stride}
        params |= {f"pad_{side}": pad for side, pad in zip(_SIDES[axis], pads, strict=True)}
        params |= {f"dilation_{axis}": dilation} if dilates else {}
        spare = dice.randint(0, {1: 30, 2: 11, 3: 3}[len(axes)])
        sizes.append(dilation * (kernel - 1) + 1 + spare)
        places.append((spare + sum(pads)) // stride + 1)
    return params, sizes, places


def _with_pads(params, pad):
    """Without strides beyond the kernel, for which ncnn works out negative pads and writes out of bounds."""
    strides = {name: min(params[name], params[f"kernel_{name[-1]}"]) for name in params if name.startswith("stride")}
    return {name: value for name, value in params.items() if not name.startswith("pad_")} | strides | {"pad_left": pad}


def _kernel(params, axes):
    return [params[f"kernel_{axis}"] for axis in axes]


def _filter(dice, type, dynamic=False):
    """The inputs and the parameters of any convolution or deconvolution."""
    axes, transposed = _axes_of(type), type.startswith("De")
    params, sizes, _ = _window(dice, axes)
    group, inputs, outputs = 1, dice.channels(), dice.channels()
    if "DepthWise" in type:
        group = inputs if dice.turn % 2 == 0 else dice.randint(2, 3)
        inputs, outputs = (group * (1 if dice.turn % 2 == 0 else dice.pick(1, 2, 4, 5, 8)) for _ in range(2))
        params["group"] = group
    if transposed:
        sizes = [max(size, 5) for size in sizes]
        params |= {f"output_pad_{_SIDES[axis][1]}": dice.randrange(params[f"stride_{axis}"]) for axis in axes}
    if dice.random() < 0.25:
        params = _with_pads(params, dice.pick(-233, -234))
        for axis, size in zip(axes, sizes, strict=True) if transposed else ():
            params[f"output_{axis}"] = (size - 1) * params[f"stride_{axis}"] + dice.flip()
    if not transposed and dice.random() < 0.25:
        params["pad_value"] = dice.pick(1.5, -2.0)
    kernel = (*((inputs, outputs // group) if transposed else (outputs, inputs // group)), *_kernel(params, axes))
    params |= {"num_output": outputs, "bias_term": dice.random() < 0.85, "weight_data_size": prod(kernel)}
    blobs = [(inputs, *sizes)]
    if dynamic:
        params["dynamic_weight"] = 1
        blobs += [dice.values(kernel, -0.4, 0.4), (outputs,)][: 1 + params["bias_term"]]
    return blobs, params | dice.activation()


_DYNAMIC = [
    f"{kind}{group}{rank}"
    for kind in ("Convolution", "Deconvolution")
    for group in ("", "DepthWise")
    for rank in ("", "1D")
]


@cases(10, *(type for type in _DYNAMIC if "1D" not in type))
@cases(
    3, *(type for type in _DYNAMIC if "1D" in type), *(type.replace("1D", "3D") for type in _DYNAMIC if "1D" in type)
)
def sliding(dice, type):
    inputs, params = _filter(dice, type)
    return layer(type, *inputs, **params)


@cases(2, *_DYNAMIC)
def dynamic(dice, type):
    inputs, params = _filter(dice, type, dynamic=True)
    return layer(type, *inputs, **params)


@cases(1, "Convolution", "DeconvolutionDepthWise")
def stored_dynamic(dice, type):
    """Dynamic weights that turn out to be constants."""
    (x, *weights), params = _filter(dice, type, dynamic=True)
    extents = [dict(zip("whdc", getattr(part, "shape", part)[::-1], strict=False)) for part in weights]
    lines = [line(spell("MemoryData", **sizes), f"data{at}", [], [f"w{at}"]) for at, sizes in enumerate(extents)]
    blobs = ["x", *(f"w{at}" for at in range(len(weights)))]
    return Case("\n".join([*lines, line(spell(type, **params), "layer", blobs, ["y"])]), {"x": x}, slack=2)


@cases(14)
def usual_convolution(dice):
    """The forms that real networks are made of, which have kernels of their own."""
    kernel, stride, depthwise = dice.cycle((3, 1, 0), (1, 1, 0), (3, 2, 0), (3, 1, 1), (3, 2, 1), (5, 1, 1), (1, 2, 0))
    inputs, outputs = (dice.pick(16, 32, 48) if dice.turn // 7 % 2 else dice.pick(3, 19, 24, 37) for _ in range(2))
    shape = {"outputs": inputs, "group": inputs} if depthwise else {"outputs": outputs}
    spelt = conv(inputs, kernel=kernel, stride_w=stride, pad_left=kernel // 2, **shape, **dice.activation())
    return chain((inputs, dice.randint(7, 22), dice.randint(7, 22)), spelt)


@cases(1)
def convolution_of_vector(dice):
    return chain((inputs := dice.channels(),), conv(inputs, dice.channels(), 1, **dice.activation()))


@cases(8, "Convolution", "ConvolutionDepthWise")
def int8(dice, type):
    [shape], params = _filter(dice, type)
    term = dice.pick(1, 2) if "DepthWise" in type else 2
    spelt = spell(type, **params, int8_scale_term=term + dice.cycle(0, 0, 100, 100))
    return chain(shape, *["Quantize"] * (dice.turn % 3 == 2), spelt)


@cases(2)
def int8_from_float_weights(dice):
    inputs, outputs = dice.channels(), dice.channels()
    group = dice.cycle(1, inputs)
    outputs = outputs if group == 1 else inputs
    case = chain((inputs, 7, 9), conv(inputs, outputs, 3, group, int8_scale_term=1))
    return replace(case, weights={"weight": dice.values((outputs, inputs // group, 3, 3), -0.3, 0.3)})


@cases(3)
def deformable(dice):
    params, sizes, places = _window(dice, "hw")
    inputs, outputs, taps = dice.channels(), dice.channels(), prod(_kernel(params, "hw"))
    blobs = [(inputs, *sizes), (2 * taps, *places), dice.values((taps, *places), 0, 1)][: dice.cycle(3, 2)]
    weights = {"num_output": outputs, "bias_term": 1, "weight_data_size": inputs * outputs * taps}
    return layer("DeformableConv2D", *blobs, **params, **weights, **dice.activation())


@cases(3)
def unfold(dice):
    params, sizes, _ = _window(dice, "hw")
    params = dice.cycle(params, _with_pads(params, -233), _with_pads(params, -234))
    return layer("Unfold", (dice.channels(), *sizes), **params, pad_value=dice.pick(0, 1.5))


@cases(3)
def fold(dice):
    params, sizes, places = _window(dice, "hw")
    shape = (dice.channels() * prod(_kernel(params, "hw")), prod(places))
    return layer("Fold", shape, **params, output_h=sizes[0], output_w=sizes[1])


@cases(16, "Pooling")
@cases(4, "Pooling1D", "Pooling3D")
def window(dice, type):
    axes = _axes_of(type)
    params, sizes, _ = _window(dice, axes, dilates=False)
    mode = dice.turn // 2 % 4
    for axis in axes:  # no window may lie wholly in the padding
        kernel = params[f"kernel_{axis}"]
        params[f"stride_{axis}"] = stride = min(params[f"stride_{axis}"], kernel)
        params[f"pad_{_SIDES[axis][1]}"] = min(params[f"pad_{_SIDES[axis][1]}"], kernel - stride)
    params = _with_pads(params, 0) if mode > 1 else params
    flags = {"kind": dice.cycle(0, 1), "pad_mode": mode, "count_include_pad": dice.turn // 8 % 2}
    return layer(type, (dice.channels(), *sizes), **params, **flags)


@cases(4, "Pooling", "Pooling1D", "Pooling3D")
def whole(dice, type):
    axes = _axes_of(type)
    adaptive = {"adaptive": 1} | {f"out_{axis}": dice.pick(1, 2, 3, 5, 7, *[-233] * (len(axes) > 1)) for axis in axes}
    params = dice.cycle({"global_pooling": 1}, {"global_pooling": 1}, adaptive, adaptive)
    return layer(type, dice.values(dice.shape(len(axes) + 1), -1, 3), kind=dice.cycle(0, 1), **params)


@cases(2)
def pyramid(dice):
    case = layer("SPP", dice.shape(3, least=4), kind=dice.cycle(0, 1), pyramid_height=3)
    return replace(case, unlike_ncnn="ncnn is built without it")


@cases(18)
def interp(dice):
    shape, other = dice.shape(3, 3, 3, 2, 3, 3, 1, least=4), (2, dice.extent(2), dice.extent(2))
    params, *others = dice.pick(
        ({"height_scale": 2, "width_scale": 2},),
        ({"height_scale": dice.pick(1.5, 2.3, 3), "width_scale": dice.pick(2.5, 0.6) if len(shape) > 1 else 2},),
        ({"out_height": other[1], "out_width": other[2]},),
        ({"dynamic_target_size": 1}, other),
        ({"dynamic_target_size": 1, "size_expr": "+(1w,1),*(0h,2)"}, other),
    )
    return layer("Interp", shape, *others, method=dice.cycle(1, 2, 3), align_corners=dice.flip(), **params)


@cases(15)
def grid_sample(dice):
    sampling, rank = dice.cycle((1, 3), (2, 3), (3, 3), (1, 4), (2, 4))
    places, first = dice.shape(rank)[1:], dice.flip()
    grid = dice.values((rank - 1, *places) if first else (*places, rank - 1), -1.4, 1.4)
    params = {"sampling": sampling, "padding": dice.cycle(1, 2, 3), "align_corners": dice.flip()}
    return layer("GridSample", dice.shape(rank, least=3), grid, **params, components_first=first)
