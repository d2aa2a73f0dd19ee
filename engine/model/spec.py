"""Which model to open and what to feed it, as plain data that can be saved or sent to the worker."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from typing import Literal, Protocol, get_args

from ..config import DEFAULT_BASELINE
from ..ir.tensor import Shape, format_shape
from ..support.errors import InputError
from ..support.files import StrPath
from ..support.phrases import counted, listed
from ..support.shell import join_words

Fit = Literal["stretch", "letterbox", "crop"]
FITS: tuple[Fit, ...] = get_args(Fit)
AUTO = "auto"
TASKS = ("classify", "embed", "detect", "segment", "keypoints", "text", "image", "tensor")
INPUT_SUFFIXES = (".npy", ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
RAW_SUFFIXES = (".raw", ".bin")
ARRAY_SUFFIXES = (".npy", ".npz", *RAW_SUFFIXES)

_LEAST_PICTURE = 16  # pixels a side


@dataclass(frozen=True)
class InputSpec:
    """Where an input comes from. Several may apply to one blob: later ones, and exact names, override the rest."""

    blob: str = ""  # a name, a pattern such as cache_*, or "" for the only input
    file: str | None = None  # an image, an array or a folder of those; without one, the values are made up
    shape: Shape | None = None
    mean: tuple[float, ...] = ()  # an image becomes (pixel − mean) × norm; one value, or one for each channel
    norm: tuple[float, ...] = ()
    bgr: bool = False
    seed: int | None = None  # asks for noise, also where a picture would be made up
    npy: bytes = field(default=b"", repr=False)  # in place of `file`, an array that was given from Python
    fit: Fit | None = None  # how an image gets its size; by default it is stretched
    antialias: bool = False

    @property
    def is_made_up(self) -> bool:
        return not (self.file or self.npy)

    @property
    def names_an_array(self) -> bool:
        return (self.file or "").lower().endswith(ARRAY_SUFFIXES)

    def makes_picture(self, shape: Shape) -> bool:
        """Whether made-up values of `shape` are a picture, and not noise."""
        return self.seed is None and looks_like_picture(shape)


def looks_like_picture(shape: Shape) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and min(shape[1:]) >= _LEAST_PICTURE


@dataclass(frozen=True)
class Context:
    """How many tokens one inference of a language model takes, and how many earlier ones its caches hold."""

    tokens: int
    past: int
    caches: tuple[str, ...]

    @property
    def is_decoding(self) -> bool:
        """Whether it makes one more token. Otherwise it is a prefill, which reads a prompt."""
        return self.tokens == 1 and self.past > 0

    @property
    def length(self) -> int:
        return self.past if self.is_decoding else self.tokens

    def __str__(self) -> str:
        if self.is_decoding:
            return f"decoding after {counted(self.past, 'token')}"
        return f"a prefill of {counted(self.tokens, 'token')}"


class HasInputs(Protocol):
    """A model, or a description of one."""

    @property
    def path(self) -> StrPath: ...

    @property
    def inputs(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class Spec:
    """Names a model's files, its inputs and what its outputs mean."""

    path: str
    weights: str | None = None  # None: the file beside the model, or else seeded weights
    plugins: tuple[str, ...] = ()
    inputs: tuple[InputSpec, ...] = ()
    blobs: tuple[str, ...] = ()  # to compute and judge; none: the model's outputs
    masks: tuple[tuple[int, int], ...] = ()  # a layer's index, and the mask that replaces the file's
    more_inputs: tuple[tuple[InputSpec, ...], ...] = ()  # further inputs of a set, each laid over `inputs`
    only: str = ""  # the name of one input of the set, to leave the others out
    task: str = AUTO
    decoder: str = AUTO
    labels: str | None = None  # a file that names the classes; None: one beside the model
    origin: str | None = None  # the user's model, if `path` is a changed copy of it that is yet to be saved
    contents: tuple[tuple[str, str], ...] = ()  # files with their digests. It does not open if one has changed
    value_range: tuple[float, float] | None = None  # black and white in a picture output; None: they are guessed

    @property
    def all_inputs(self) -> list[InputSpec]:
        return [given for inputs in (self.inputs, *self.more_inputs) for given in inputs]

    @property
    def is_from_memory(self) -> bool:
        """Whether it has one input, which came from Python."""
        return any(given.npy for given in self.inputs) and not self.more_inputs

    @property
    def noun(self) -> str:
        """The word for one sample: "photo" or "input"."""
        return "photo" if any(given.file and not given.names_an_array for given in self.inputs) else "input"

    @property
    def files(self) -> list[str]:
        named = self.path, self.origin, self.weights, *self.plugins, self.labels, *(x.file for x in self.all_inputs)
        return [file for file in named if file]

    def command_line(self, config: str, baseline: str = DEFAULT_BASELINE) -> str:
        """The `profile` command that repeats a run, quoted for this system's shell."""
        if any(given.npy for given in self.all_inputs):
            raise InputError("The input came from Python, and has no file to name. Save it from Tensors first.")
        flags = [("config", config), ("baseline", "" if baseline == DEFAULT_BASELINE else baseline)]
        flags += [("weights", self.weights or ""), *(("plugin", plugin) for plugin in self.plugins)]
        for given in self.all_inputs:
            values = {
                "input": given.file or "",
                "shape": format_shape(given.shape or ()),
                "mean": ",".join(map(str, given.mean)),
                "norm": ",".join(map(str, given.norm)),
                "seed": "" if given.seed is None else str(given.seed),
                "fit": given.fit or "",
            }
            prefix = f"{given.blob}=" if given.blob else ""
            flags += [(name, prefix + value) for name, value in values.items() if value]
            if given.bgr:
                flags.append(("bgr-for", given.blob))
        flags += [(name, value) for name, value in (("task", self.task), ("decoder", self.decoder)) if value != AUTO]
        flags.append(("range", ",".join(f"{bound:g}" for bound in self.value_range or ())))
        flags += [("blob", blob) for blob in self.blobs] + [("mask", f"{index}={mask}") for index, mask in self.masks]
        words = ["layerscope", "profile", self.path]
        for name, value in flags:
            if value:
                words += [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
        if any(given.bgr and not given.blob for given in self.inputs):
            words.append("--bgr")
        if any(given.antialias for given in self.all_inputs):
            words.append("--antialias")
        return join_words(words)


def specs_by_blob(
    model: HasInputs, specs: Iterable[InputSpec], base: Mapping[str, InputSpec] | None = None
) -> dict[str, InputSpec]:
    """Returns one spec for each input: those that apply to it, merged and laid over `base`."""
    merged = dict(base or {blob: InputSpec(blob) for blob in model.inputs})
    for given in sorted(specs, key=lambda given: (given.blob in merged, bool(given.blob))):
        stated = {item.name: value for item in fields(given)[1:] if (value := getattr(given, item.name))}
        if given.blob in merged:
            blobs = [given.blob]
        elif given.blob:
            blobs = [blob for blob in merged if fnmatchcase(blob, given.blob)]
            if not blobs:
                raise no_such_input(model, given.blob)
        elif len(merged) == 1 or not (given.file or given.shape) or (given.file or "").lower().endswith(".npz"):
            blobs = list(merged)
        else:
            advice = (
                f": say which is meant, as in {model.inputs[0]}=…. They are {listed(model.inputs)}" if merged else ""
            )
            raise InputError(f"{model.path}: the model has {len(merged)} inputs{advice}.")
        for blob in blobs:
            seed = merged[blob].seed if given.seed is None else given.seed  # 0 is a seed too
            merged[blob] = replace(replace(merged[blob], **stated), seed=seed)
    return merged


def checked_range(bounds: Sequence[float]) -> tuple[float, float]:
    """Returns what is black and what is white in a picture, if `bounds` can be those."""
    if len(bounds) != 2 or not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise InputError("A range is the value of black and then the higher one of white, as in 0,255 or -1,1.")
    return float(bounds[0]), float(bounds[1])


def no_such_input(model: HasInputs, name: str) -> InputError:
    return InputError(f'{model.path}: there is no input "{name}". The model has {listed(model.inputs) or "none"}.')
