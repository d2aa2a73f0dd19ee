"""The command line's grammar, and the `Spec` that its flags describe."""

import argparse
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...engine.config import CPU, DEFAULT_BASELINE, ENGINES, OPTIONS
from ...engine.formats.folders import model_path
from ...engine.judge.decoders import DECODERS
from ...engine.judge.limits import Limit
from ...engine.model.spec import AUTO, FITS, TASKS, InputSpec, Spec, checked_range
from ...engine.samples import SAMPLES
from ...engine.support.errors import InputError
from ...engine.tasks.requests import DEFAULT_BUDGET_S, DEFAULT_FIX_CONFIG, DEFAULT_TUNING_S
from ..notation import parse_number, parse_per_channel, parse_shape

_COMMANDS = {
    "open": "open the window on a model or a saved report (the default)",
    "devices": "list the processors, GPUs, phones and other machines to run on, or add a machine or an ncnn",
    "info": "list a model's layers, shapes, FLOPs, weights and problems; or explain a table of int8 scales",
    "diff": "list the layers that were added, removed or changed between two models",
    "run": "run one inference and save its blobs",
    "profile": "measure each layer's time, memory and error",
    "sweep": "try every sensible configuration, and name the best by time, memory and error",
    "fix": "cure fp16 errors by keeping the fewest layers in fp32, and write the cured model",
    "tune": "write the fastest model that it can find, by measuring in ncnn",
    "optimize": "write a model that computes the same, repaired and with fewer layers",
    "quantize": "write an int8 model, calibrated on your inputs",
    "case": "cut out layers with their real input, as a small model for a bug report",
    "sample": "write a built-in sample model and print its path",
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # too slow to import for every command

        from .terminal import say

        say(f"layerscope {version('layerscope')}")
        parser.exit()


def parse(words: Sequence[str]) -> argparse.Namespace:
    if not words or words[0] not in (*_COMMANDS, "-h", "--help", "--version"):
        words = ["open", *words]
    return _parser().parse_args(_join_negative_values(words))


def _join_negative_values(words: Sequence[str]) -> list[str]:
    """argparse would take the -1,-1,-1 of `--mean -1,-1,-1` for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch("--[^=]+", joined[-1]) and "--" not in joined and re.match(r"-[\d.]", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "layerscope",
        usage="layerscope [FILE]\n       layerscope COMMAND ...",
        description="A profiler for neural networks in ncnn's format. Without a command it opens the window.",
        epilog="Exit status: 0 success, 1 a limit of yours was not met, 2 bad input, 3 the engine or driver failed.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="", prog="layerscope")
    commands = {
        name: subparsers.add_parser(
            name,
            help=text,
            description=f"{text[0].upper()}{text[1:]}.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # an abbreviation that works today could clash with a later flag
        )
        for name, text in _COMMANDS.items()
    }
    commands["open"].add_argument("model", nargs="?", metavar="FILE", help="a model, or a report saved as JSON")
    commands["open"].add_argument("--sample", choices=SAMPLES, help="open a built-in sample, already profiled")
    for name in _COMMANDS.keys() - {"open", "devices", "sample", "diff"}:
        commands[name].add_argument("model", metavar="MODEL", help="an ncnn, ONNX or TorchScript file, or its folder")
    for name in _COMMANDS.keys() - {"devices", "sample", "diff"}:
        _add_spec_flags(commands[name])
    _add_devices_flags(commands["devices"])
    _add_diff_flags(commands["diff"])
    commands["info"].add_argument("--json", metavar="FILE", help="also write it as a report without runs")
    _add_config(commands["info"], "also compute the peak memory under it; repeatable", action="append", default=[])
    commands["run"].add_argument("--out", metavar="FILE.npz", required=True, help="fp32 arrays, keyed by blob name")
    _add_config(commands["run"], "what to run; default: cpu", default=CPU.name)
    _add_profile_flags(commands["profile"])
    _add_sweep_flags(commands["sweep"])
    _add_fix_flags(commands["fix"])
    _add_tune_flags(commands["tune"])
    _add_optimize_flags(commands["optimize"])
    _add_quantize_flags(commands["quantize"])
    _add_case_flags(commands["case"])
    for name in ("profile", "sweep", "fix", "case"):
        help = (
            "what errors are measured against: a configuration, another model (.param, .onnx), an app's dump "
            "(.npz, .npy, .raw), or none; default: auto, which is the same model in fp32"
        )
        commands[name].add_argument("--baseline", metavar="WHAT", default=DEFAULT_BASELINE, help=help)
    for name in ("profile", "sweep", "fix", "tune", "quantize"):
        help = 'exit 1 unless the limit holds, such as "flops<=1e9" or "psnr_db>=30"; repeatable'
        _add_repeatable(commands[name], "--require", "LIMIT", help, Limit.parse)
    commands["sample"].add_argument("name", choices=SAMPLES)
    commands["sample"].add_argument("--out", metavar="FOLDER", help="where to write it; default: your cache folder")
    return parser


def _add_config(parser: argparse.ArgumentParser, help: str, **options: Any) -> None:
    parser.add_argument("-c", "--config", help=help, **options)
    keys = [f"  {key:10} {option.choices}" for key, option in OPTIONS.items()]
    example = "A configuration is ENGINE[,key=value]..., as in vulkan,precision=fp16s,storage=image."
    slash = "For profile and sweep, key=a/b stands for both, and several such keys for every combination."
    parser.epilog = "\n".join([example, slash, f"  {'ENGINE':10} {', '.join(ENGINES)}", *keys])


def _add_repeatable(
    parser: argparse._ActionsContainer, flag: str, metavar: str, help: str, read: Callable[[str], object] = str
) -> None:
    def checked(text: str) -> object:
        try:
            return read(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    parser.add_argument(flag, metavar=metavar, help=help, type=checked, action="append", default=[])


def _add_spec_flags(parser: argparse.ArgumentParser) -> None:
    about = "For a model with several inputs, BLOB= says which is meant. It may be a pattern, such as cache_*."
    group = parser.add_argument_group("the model and its inputs", about)
    add, repeatable = group.add_argument, partial(_add_repeatable, group)

    def for_blob(name: str, metavar: str, read: Callable[[str], Any], help: str) -> None:
        repeatable(f"--{name}", f"[BLOB=]{metavar}", help, partial(_for_blob, name, read))

    add("--weights", metavar="FILE", help="default: the .bin beside the model, or else seeded (made-up) weights")
    repeatable("--plugin", "FILE", "a Python file that defines custom layers")
    help = "an image, .npy, .npz or raw float32. A folder, or several, make a set. An inner BLOB cuts the model there"
    repeatable("--input", "[BLOB=]PATH", help, _file)
    for_blob("shape", "CxHxW", parse_shape, "or just HxW; images are resized to it; default: the model's, or a guess")
    for_blob("mean", "A,B,C", parse_per_channel, "an image becomes (pixel - mean) x norm, with pixels from 0 to 255")
    for_blob("norm", "A,B,C", parse_per_channel, "see --mean; fractions such as 1/255 work")
    add("--bgr", action="store_true", help="feed images as BGR, not RGB")
    repeatable("--bgr-for", "BLOB", "the same for one input", lambda blob: InputSpec(blob, bgr=True))
    for_blob("fit", "HOW", _fit, f"how an image is resized: {', '.join(FITS)}; default: {FITS[0]}")
    add("--antialias", action="store_true", help="shrink images smoothly, which ncnn does not")
    for_blob("seed", "N", partial(_whole, least=0), "without --input, feed noise of this seed, not a made-up picture")
    repeatable("--blob", "NAME", "a blob to treat as an output; default: the model's outputs")
    add("--task", choices=(AUTO, *TASKS), default=AUTO, help="what the outputs mean; default: a guess")
    help = f"how a detector's outputs become boxes: {', '.join(DECODERS)}, or a plugin's; default: a guess"
    add("--decoder", metavar="NAME", default=AUTO, help=help)
    add("--range", metavar="LOW,HIGH", type=_range, help="black and white in a picture output; default: a guess")
    repeatable("--mask", "INDEX=BITS", "replace the mask (ncnn's parameter 31) of the layer with that index", _mask)


def _add_devices_flags(parser: argparse.ArgumentParser) -> None:
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--add", metavar="NAME", help="add a machine, to run on with -c ncnn,on=NAME")
    change.add_argument("--remove", metavar="NAME", help="forget a machine that was added")
    change.add_argument("--library", metavar="FILE", help="the ncnn that phones run: a libncnn.so, release zip or APK")
    change.add_argument("--ncnn", metavar="VERSION", help="download a release of ncnn, to run with version=VERSION")
    help = "how to reach the machine, as in: --add pi -- ssh pi@board. A shell line is appended as its last argument"
    parser.add_argument("words", nargs="*", metavar="COMMAND", help=help)


def _add_diff_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="the earlier model")
    parser.add_argument("new", metavar="NEW", help="the later one")
    _add_repeatable(parser, "--plugin", "FILE", "a Python file that defines custom layers")
    parser.add_argument("--json", metavar="FILE", help="also write the changes, with every renamed layer")


def _add_profile_flags(parser: argparse.ArgumentParser) -> None:
    _add_config(parser, "what to run, repeatable; default: cpu", action="append", default=[])
    add = parser.add_argument
    add(
        "--runs", metavar="N", type=_whole, help="how many runs to time; default: as many as fit in 0.5 s, from 3 to 50"
    )
    add("--all-probes", action="store_true", help="make even the slow extra runs behind findings; on with any limit")
    _add_repeatable(parser, "--import-log", "FILE", "show the log of an ncnn built with NCNN_BENCHMARK as a run")
    add("--all", action="store_true", help="print every step, not only the slowest")
    add("--csv", metavar="FILE", help="write a row for each step of each run")
    add("--matrix", metavar="FILE", help="write a CSV with a row for each layer, and columns for each run")
    add("--json", metavar="FILE", help="write the whole report, which the window opens")
    add("--trace", metavar="FILE", help="write a trace for Perfetto")
    add("--html", metavar="FILE", help="write a report in one HTML file")
    add("--pictures", metavar="FOLDER", help="write each input's results and their difference as PNG")
    add("--max-error", metavar="E", type=_limit, help="exit 1 if the outputs' relative L2 error is above E")
    add("--against", metavar="OLD.json", help="compare with a saved report; without -c, run its configurations again")
    add("--max-slowdown", metavar="RATIO", type=_limit, help="exit 1 if a run takes over RATIO times its old time")


def _add_sweep_flags(parser: argparse.ArgumentParser) -> None:
    help = "what to try, repeatable; an engine's name stands for all its sensible options; default: every engine here"
    _add_config(parser, help, action="append", default=[])
    add = parser.add_argument
    add("--smaller", action="store_true", help="also try smaller input sizes; to name them, repeat --shape instead")
    add("--budget", metavar="SECONDS", type=_limit, default=DEFAULT_BUDGET_S, help="how long it may take; default: 60")
    add("--max-error", metavar="E", type=_limit, help="only choose results with an error up to E; exit 1 if none has")
    add("--csv", metavar="FILE", help="write a row for each configuration")
    add("--matrix", metavar="FILE", help="then profile each, and write a CSV with a row for each layer")


def _add_fix_flags(parser: argparse.ArgumentParser) -> None:
    _add_config(parser, f"the configuration to cure; default: {DEFAULT_FIX_CONFIG}", default=DEFAULT_FIX_CONFIG)
    add = parser.add_argument
    add("--max-error", metavar="E", type=_limit, help="the outputs' relative L2 error to reach; or give --require")
    add("--out", metavar="FILE.param", required=True, help="the cured model")


def _add_improving_flags(parser: argparse.ArgumentParser, limit: str, config: str = "") -> None:
    checked = "what the result is checked and timed under; default: ncnn if it is installed, else cpu"
    _add_config(parser, config or checked)
    parser.add_argument("--max-error", metavar="E", type=_limit, help=limit)
    parser.add_argument("--out", metavar="FILE.param", required=True, help="the new model; its .bin goes beside it")


def _add_tune_flags(parser: argparse.ArgumentParser) -> None:
    limit = "allow int8 and other precisions up to this relative error; default: the outputs stay the same"
    _add_improving_flags(parser, limit, "the ncnn to measure in, such as ncnn-vulkan,on=adb; default: ncnn")
    add = parser.add_argument
    add("--smaller", action="store_true", help="also try smaller inputs, within a limit on the answers")
    add("--budget", metavar="SECONDS", type=_limit, default=DEFAULT_TUNING_S, help="how long it may take; default: 120")


def _add_optimize_flags(parser: argparse.ArgumentParser) -> None:
    _add_improving_flags(parser, "the largest relative error against the original; default: only rounding's")
    parser.add_argument("--weights-as", choices=["fp16"], help="store the weights as fp16, which halves the file")


def _add_quantize_flags(parser: argparse.ArgumentParser) -> None:
    _add_improving_flags(parser, "keep layers in float until the outputs' mean error over the inputs is at most E")
    parser.add_argument("--table", metavar="FILE", help="take ncnn2table's scales instead of calibrating")
    parser.add_argument("--write-table", metavar="FILE", help="also write the scales as such a table")


def _add_case_flags(parser: argparse.ArgumentParser) -> None:
    _add_config(parser, "the configuration that shows the difference", required=True)
    parser.add_argument("--layer", metavar="NAME", required=True, help="the layer to cut out, by name or index")
    parser.add_argument("--to", metavar="NAME", help="the last layer of a range")
    parser.add_argument("--out", metavar="FILE.param", required=True, help="the .bin and .npy files go beside it")


def in_rounds(specs: Sequence[InputSpec]) -> list[list[InputSpec]]:
    """What is given first for each blob, then what is given second, and so on."""
    rounds: dict[int, list[InputSpec]] = {0: []}
    seen: Counter[str] = Counter()
    for given in specs:
        rounds.setdefault(seen[given.blob], []).append(given)
        seen[given.blob] += 1
    return list(rounds.values())


def spec_of(flags: argparse.Namespace) -> Spec:
    """Each blob's second `--input` makes a second input of the set, and so on."""
    first, *sets = [flags.input] if flags.command in ("run", "case") else in_rounds(flags.input)
    shapes = in_rounds(flags.shape)[0] if flags.command == "sweep" else flags.shape
    for name, specs in (("input", first), ("shape", shapes)):
        if len({given.blob for given in specs}) < len(specs):
            raise InputError(f"--{name} is given twice for one input. Name each, as in --{name} BLOB=….")
    if flags.command in ("run", "case") and (folders := [x.file for x in first if os.path.isdir(x.file or "")]):
        raise InputError(f"{folders[0]}: this is a folder, and {flags.command} takes one input. Name a file in it.")
    inputs = (
        *first,
        *shapes,
        *flags.mean,
        *flags.norm,
        *flags.bgr_for,
        *flags.seed,
        *flags.fit,
        *([InputSpec(bgr=True)] if flags.bgr else []),
        *([InputSpec(antialias=True)] if flags.antialias else []),
    )
    more = tuple(map(tuple, sets))
    given = (
        model_path(flags.model),
        flags.weights,
        tuple(flags.plugin),
        inputs,
        tuple(flags.blob),
        tuple(flags.mask),
        more,
    )
    return Spec(*given, task=flags.task, decoder=flags.decoder, value_range=flags.range)


def _file(text: str) -> InputSpec:
    """Both a blob's name and a path may hold an equals sign, so the split that names a file wins."""
    splits = [("", text), *((text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text))]
    blob, file = next((split for split in splits if os.path.exists(split[1])), splits[min(1, len(splits) - 1)])
    if not file:
        raise argparse.ArgumentTypeError(f'"{text}" names no file')
    return InputSpec(blob, os.path.expanduser(file))


def _for_blob(name: str, read: Callable[[str], Any], text: str) -> InputSpec:
    blob, _, value = text.rpartition("=")
    return InputSpec(blob, **{name: read(value)})


def _fit(text: str) -> str:
    if text not in FITS:
        raise InputError(f'"{text}" is none of {", ".join(FITS)}')
    return text


def _whole(text: str, least: int = 1) -> int:
    if not (text.isdecimal() and len(text) < 19 and int(text) >= least):
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number from {least} up')
    return int(text)


def _limit(text: str) -> float:
    if not 0 <= (number := parse_number(text)) < math.inf:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number from 0 up, such as 0.01')
    return number


def _range(text: str) -> tuple[float, float]:
    try:
        return checked_range([parse_number(word) for word in text.split(",")])
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _mask(text: str) -> tuple[int, int]:
    index, _, bits = text.partition("=")
    if not (index.isdecimal() and bits.isdecimal() and len(text) < 19 and int(bits) < 256):
        raise argparse.ArgumentTypeError(f'"{text}" is not a layer\'s index and a mask below 256, as in 12=3')
    return int(index), int(bits)
