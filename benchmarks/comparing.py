"""Peak process memory of comparing two configurations of a deep model, against that of running it once.

usage: comparing.py [LAYERS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

_CHANNELS, _SIZE = 32, 128
_WORK = {
    "run once": "layerscope.prepare(model, 'cpu').run({'x': x})",
    "profile fp16s against fp32": "layerscope.profile(model, {'x': x}, 'cpu,precision=fp16s', baseline='cpu', runs=1)",
}
_PROGRAM = """
import resource, sys, numpy, layerscope
model, x = layerscope.load(sys.argv[1]), numpy.ones({shape}, numpy.float32)
{work}
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def write_chain(path: Path, layers: int) -> None:
    lines = ["7767517", f"{layers + 1} {layers + 1}", f"Input x 0 1 x 0={_SIZE} 1={_SIZE} 2={_CHANNELS}"]
    params = f"0={_CHANNELS} 1=3 4=1 5=1 6={9 * _CHANNELS**2} 9=1"
    lines += [f"Convolution c{n} 1 1 {f'c{n - 1}' if n else 'x'} c{n} {params}" for n in range(layers)]
    path.write_text("\n".join(lines))


def main(layers: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chain.param")
        write_chain(path, layers)
        programs = {name: _PROGRAM.format(shape=(_CHANNELS, _SIZE, _SIZE), work=work) for name, work in _WORK.items()}
        peaks = {
            name: int(subprocess.check_output([sys.executable, "-c", code, path])) for name, code in programs.items()
        }
    print(f"{layers} convolutions; all their blobs together take {layers * _CHANNELS * _SIZE**2 * 4 >> 20} MiB")
    for name, peak in peaks.items():
        print(f"{name:36} {peak >> 20:5} MiB  {peak / peaks['run once']:.2f}×")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
