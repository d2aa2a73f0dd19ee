"""Boxes and spectra: layers that stay on the reference, or are computed while planning."""

from dataclasses import replace

import numpy as np

from layerscope.engine.ops.numeric import softmax

from .case import layer
from .dice import cases


def _on_reference(*arguments, **params):
    return replace(layer(*arguments, **params), on_reference=True)


def _distinct(dice, *shape):
    """Normal values without ties, whose order would be unspecified."""
    return dice.numpy.standard_normal(shape, np.float32)


@cases(6)
def prior_box(dice):
    features, image, count = dice.shape(3), (3, dice.randint(30, 99), dice.randint(30, 99)), dice.randint(1, 2)
    params = {"aspect_ratios": [2, 3, 0.5][: dice.randint(1, 3)], "clip": dice.flip(), "offset": dice.pick(0, 0.5)}
    if dice.turn % 3 == 2:
        steps = dice.pick({}, {"step_w": 0.1, "step_h": 0.2})
        return layer("PriorBox", features, min_sizes=[0.2, 0.35][:count], image_w=-233, image_h=-233, **params, **steps)
    params |= {name: dice.flip() for name in ("flip", "step_mmdetection", "center_mmdetection")}
    params |= {"min_sizes": [8, 21][:count], "variance_y": 0.3} | dice.pick({}, {"max_sizes": [13, 40][:count]})
    params |= dice.pick({}, {"step_w": 8, "step_h": 6}) | dict(
        zip(("image_h", "image_w"), dice.cycle((-233, -233), (50, 70)), strict=True)
    )
    return layer("PriorBox", features, image, **params)


@cases(4)
def detection_output(dice):
    count, classes, mxnet = dice.randint(20, 90), dice.randint(2, 5), dice.turn % 3 == 2
    corners = dice.values((count, 2), 0, 0.6)
    priors = np.hstack([corners, corners + dice.values((count, 2), 0.1, 0.4)])
    scores = softmax(_distinct(dice, count, classes), 1)
    if mxnet:
        priors, scores = priors[None], np.ascontiguousarray(scores.T)
    else:
        priors, scores = np.stack([priors.ravel(), dice.values(4 * count, 0.1, 0.2)]), scores.ravel()
    params = {"nms_threshold": 0.45, "nms_top_k": dice.pick(9, 300), "keep_top_k": dice.pick(7, 100)}
    params |= {"num_class": -233 if mxnet else classes, "confidence_threshold": dice.cycle(0.3, 0.5, 0.2, 0.9999)}
    return _on_reference("DetectionOutput", (4 * count,), scores, priors, **params)


@cases(3, "YoloDetectionOutput", "Yolov3DetectionOutput")
def yolo(dice, type):
    count, boxes, classes = dice.cycle(2, 1), dice.randint(1, 3), dice.pick(1, 3, 20)
    maps = [_distinct(dice, boxes * (5 + classes), dice.extent(3), dice.extent(3)) for _ in range(count)]
    params = {"num_class": classes, "num_box": boxes, "confidence_threshold": 0.1, "nms_threshold": 0.4}
    params["biases"] = [dice.number(1, 4) * (20 if "v3" in type else 1) for _ in range(2 * boxes * count)]
    if "v3" in type:
        params |= {"mask": dice.sample(range(boxes * count), boxes * count), "anchors_scale": [33.6, 16.8][:count]}
    return _on_reference(type, *maps, **params)


@cases(2)
def proposal(dice):
    height, width = dice.extent(5), dice.extent(5)
    inputs = _distinct(dice, 18, height, width), dice.values((36, height, width), -0.6, 0.6)
    params = {"base_size": dice.pick(4, 16), "pre_nms_top_n": dice.pick(50, 6000), "after_nms_top_n": dice.pick(9, 300)}
    return _on_reference(
        "Proposal", *inputs, np.float32([16 * height, 16 * width, 1.5]), outputs=dice.cycle(2, 1), **params
    )


@cases(2, "ROIPooling", "PSROIPooling")
@cases(6, "ROIAlign")
def region(dice, type):
    channels, height, width = dice.shape(3, least=7)
    params = {"pooled_w": dice.randint(1, 4), "pooled_h": dice.randint(1, 4), "spatial_scale": dice.pick(1, 0.25)}
    reach = 0.9 if type == "ROIAlign" and dice.turn % 2 == 0 else 1.3  # the first ROIAlign reads out of bounds
    shares = [dice.uniform(0.9 - reach, 0.4) for _ in range(2)] + [dice.uniform(0.5, reach) for _ in range(2)]
    box = np.float32(shares) * [width, height, width, height] / params["spatial_scale"]
    if type == "ROIPooling":  # no edge of a bin falls on a cell's, where the last bit of ncnn's division decides
        box[2:] = box[:2] + 22 / params["spatial_scale"]
    if type == "PSROIPooling":
        params["output_dim"] = dice.randint(1, 3)
        channels = params["output_dim"] * params["pooled_w"] * params["pooled_h"]
    if type == "ROIAlign":
        params |= {"sampling_ratio": dice.pick(0, 2, 3), "aligned": dice.flip(), "version": dice.cycle(0, 1)}
    return _on_reference(type, (channels, height, width), np.float32(box), **params)


def _frames(dice):
    n_fft = dice.pick(8, 13, 16, 20)
    params = {"n_fft": n_fft, "window": dice.randrange(3), "center": dice.flip(), "normalized": dice.randrange(3)}
    return params | dice.pick({}, {"hop": 3, "window_length": n_fft - dice.randint(0, 3)})


@cases(6)
def spectrogram(dice):
    params = _frames(dice) | {"power": dice.cycle(0, 1, 2), "pad_type": dice.randrange(3), "onesided": dice.flip()}
    return _on_reference("Spectrogram", (dice.randint(20, 70),), **params)


@cases(6)
def inverse_spectrogram(dice):
    params = _frames(dice)
    returns = dice.cycle(0, 1, 2)
    frequencies = params["n_fft"] if returns == 2 else dice.pick(params["n_fft"], params["n_fft"] // 2 + 1)
    return _on_reference("InverseSpectrogram", (frequencies, dice.extent(3), 2), **params, returns=returns)
