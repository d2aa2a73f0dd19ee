"""The published models with trained weights, each with a photo prepared as it expects."""

import json
import re
from dataclasses import dataclass

import numpy as np
from PIL import Image

from layerscope.engine.config import Config
from layerscope.engine.formats.load import load
from layerscope.engine.runners.ncnn.options import ncnn_options
from layerscope.engine.runners.registry import prepare


@dataclass
class Trained:
    name: str
    model: object
    inputs: dict
    blobs: list

    def run(self, config):
        with prepare(self.model, config, {blob: x.shape for blob, x in self.inputs.items()}, self.blobs) as runner:
            return runner.run(self.inputs)

    def exact(self):
        return self.run(Config())

    def job(self, config):
        path = self.model.path
        graph = path if path.suffix == ".bin" else _without_focus(path.read_text())
        files = {"graph": graph, "weights": self.model.weights_path}
        return files | {"options": ncnn_options(config), "inputs": [self.inputs], "blobs": self.blobs}


def float_models(shared):
    folder = shared / "models"
    for entry in json.loads((folder / "manifest.json").read_text())["trained"]:
        if not entry["int8"]:
            model = load(next((folder / "trained" / entry["name"]).glob("model.param*")))
            inputs = {spec["blob"]: _input(spec, folder / "images", entry["image"]) for spec in entry["inputs"]}
            yield Trained(entry["name"], model, inputs, entry["outputs"])


def _input(spec, folder, image):
    if spec["color"] is None:
        return np.random.default_rng(0).standard_normal(spec["shape"], np.float32)
    channels, *size = spec["shape"]
    photo = Image.open(folder / image).convert("RGB" if channels == 3 else "L").resize(size[::-1], Image.BILINEAR)
    pixels = np.atleast_3d(photo)[..., :: -1 if spec["color"] == "BGR" else 1]
    return np.float32((pixels - spec["mean"]) * spec["norm"]).transpose(2, 0, 1).copy()


def _without_focus(text):
    """YoloV5Focus is a custom layer in ncnn, but three built-in ones do the same."""
    three = r"Permute \1a 1 1 \2 \1a 0=1\nReorg \1b 1 1 \1a \1b 0=2 1=1\nPermute \1c 1 1 \1b \3 0=1"
    text, count = re.subn(r"YoloV5Focus +(\S+) +1 +1 +(\S+) +(\S+)", three, text)
    magic, counts, layers = text.split("\n", 2)
    return "\n".join([magic, " ".join(str(int(number) + 2 * count) for number in counts.split()), layers])
