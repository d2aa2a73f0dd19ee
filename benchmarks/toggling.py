"""How much longer a toggle takes on a device than here, taking turns. Meant for a device with this machine's speed.

python benchmarks/toggling.py ssh:localhost MODEL.param CxHxW
"""

import statistics
import sys
import time

import layerscope


def main(on: str, path: str, shape: str) -> None:
    model = layerscope.load(path)
    shapes = dict.fromkeys(model.inputs, tuple(map(int, shape.split("x"))))
    seconds: dict[str, list[float]] = {"local": [], on: []}
    for pack in ["auto", "1"] * 6:
        for place, times in seconds.items():
            started = time.perf_counter()
            layerscope.profile(model, configs=f"ncnn,threads=1,pack={pack},on={place}", shapes=shapes)
            times.append(time.perf_counter() - started)
    here, there = (times[1:] for times in seconds.values())  # the first connects, and sends the weights
    longer = statistics.median(far - near for near, far in zip(here, there, strict=True))
    print(f"{model.path.name}: {statistics.median(here):.2f} s here, and {longer:+.2f} s on {on}")


if __name__ == "__main__":
    main(*sys.argv[1:])
