"""How often a change in time is called clear: for a configuration against itself, and for 30% more work.

usage: noise.py [CONFIG]
"""

import sys
import tempfile

import numpy as np

import layerscope
from layerscope.engine.results.change import change_between
from layerscope.engine.results.run import Run
from layerscope.engine.samples import write_sample

TRIALS = 20


def main(config: str = "cpu,threads=1") -> None:
    with tempfile.TemporaryDirectory() as folder:
        measure(layerscope.load(write_sample("residual", folder)), config)


def measure(model: layerscope.Model, config: str) -> None:
    def profile(height: int) -> Run:
        image = np.random.default_rng(0).standard_normal((3, height, 128), np.float32)
        return layerscope.profile(model, {"image": image}, config).runs[0]

    false_alarms = detections = 0
    for _ in range(TRIALS):
        first, same, larger = profile(160), profile(160), profile(208)
        false_alarms += change_between(first, same).clear
        change = change_between(same, larger)
        detections += change.clear and (change.ratio or 0) > 1
    print(f"{first.device}: against itself, no clear change in {TRIALS - false_alarms} of {TRIALS} trials;")
    print(f"30% more work shows in {detections} of {TRIALS}")


if __name__ == "__main__":
    main(*sys.argv[1:])
