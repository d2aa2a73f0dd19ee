"""A file that a model should agree with, as a graph whose nodes can be computed one at a time."""

import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ..ir.tensor import Array, Shape
from ..model.checks import check_request
from ..model.evaluate import evaluate
from ..model.graph import Layer, Model
from ..model.liveness import last_reads
from ..support.errors import InputError
from ..support.phrases import listed
from .runner import Blobs, shapes_of


class Original(ABC):
    """Its *tensors* are what blobs are to a model. *Feeds* are a model's inputs under the original's names."""

    is_connected = True  # its nodes read each other's tensors

    def __init__(self, graph: Model) -> None:
        self.graph = graph

    @abstractmethod
    def evaluate(self, node: Layer, inputs: Sequence[Array]) -> Sequence[Array]: ...

    def settings(self, node: Layer) -> dict[str, object]:
        """Its parameters, under ncnn's names where it has them."""
        return node.op.settings() if node.op else {}

    def wording(self, node: Layer) -> str:
        """Its parameters as its file has them."""
        return " ".join(node.text.split()[4 + len(node.inputs) + len(node.outputs) :])

    def input_shapes(self, blobs: Sequence[str]) -> dict[str, Shape]:
        """Returns the shapes that the file itself has for a model's inputs, perhaps with a batch or channels last."""
        return {}

    def feeds(self, inputs: Blobs) -> dict[str, Array]:
        """Inputs pair by name, and the rest in order. A name may also be an inner tensor's, which cuts the graph."""
        named = {blob: values for blob, values in inputs.items() if blob in self.graph.inputs}
        free = [name for name in self.graph.inputs if name not in named]
        rest = {blob: values for blob, values in inputs.items() if blob not in named}
        if rest and all(blob in self.graph.producers for blob in rest) and len(rest) != len(free):
            return named | rest
        if len(rest) > len(free):
            raise InputError(
                f"{self.graph.path}: the baseline takes {listed(self.graph.inputs) or 'no input'}, "
                f"but the model takes {listed(list(inputs))}."
            )
        return named | dict(zip(free, rest.values(), strict=False))

    @cached_property
    def constants(self) -> set[str]:
        """The tensors that depend on no input."""
        found: set[str] = set()
        for node in self.graph.layers:
            if node.type != "Input" and found.issuperset(node.inputs):
                found.update(node.outputs)
        return found

    def outputs(self, feeds: Blobs) -> list[str]:
        """Those that can be computed from `feeds`."""
        return [x for x in self.output_names if all(node.type != "Input" for node in self.graph.ancestors([x], feeds))]

    @property
    def output_names(self) -> Sequence[str]:
        return self.graph.outputs

    def stream(self, feeds: Blobs, names: Sequence[str]) -> Iterator[Blobs]:
        """The feeds, then the outputs of each node that `names` depend on. It holds only what is yet to be read."""
        nodes, values = self.graph.ancestors(names, feeds), dict(feeds)
        done_with = last_reads(nodes)
        yield feeds
        for node in nodes:
            outputs = dict(zip(node.outputs, self.evaluate(node, [values[x] for x in node.inputs]), strict=True))
            yield outputs
            values |= outputs
            for name in done_with[node.index]:
                del values[name]

    def run(self, feeds: Blobs, names: Sequence[str]) -> Blobs:
        return {name: x for outputs in self.stream(feeds, names) for name, x in outputs.items() if name in names}


class NcnnOriginal(Original):
    """Another ncnn model, computed by the reference."""

    def feeds(self, inputs: Blobs) -> dict[str, Array]:
        feeds = super().feeds(inputs)
        if feeds.keys() <= set(self.graph.inputs):
            check_request(self.graph, shapes_of(feeds), self.outputs(feeds))
        return feeds

    def evaluate(self, node: Layer, inputs: Sequence[Array]) -> Sequence[Array]:
        return evaluate(self.graph, node, inputs)


class _Arrays(Original):
    """Blobs that were saved. Each is a node without inputs."""

    is_connected = False

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        super().__init__(Model(path, tuple(Layer(at, "Array", name, (), (name,)) for at, name in enumerate(names))))

    def input_shapes(self, blobs: Sequence[str]) -> dict[str, Shape]:
        return shapes_of(self.run({}, [blob for blob in blobs if blob in self.graph.producers]))

    def feeds(self, inputs: Blobs) -> dict[str, Array]:
        return {}


class DumpedBlobs(_Arrays):
    """The arrays of a file that has been read."""

    def __init__(self, path: Path, arrays: Blobs) -> None:
        super().__init__(path, arrays)
        self._arrays = arrays

    def evaluate(self, node: Layer, inputs: Sequence[Array]) -> Sequence[Array]:
        return [self._arrays[node.name]]


class SavedBlobs(_Arrays):
    """An .npz file. An array is read when it is wanted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as archive:
            names = [member.removesuffix(".npy") for member in archive.namelist() if member.endswith(".npy")]
        if not names:
            raise InputError(f"{path}: the archive holds no arrays. Write it with numpy.savez or `layerscope run`.")
        super().__init__(path, names)

    def _opened(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(self._path)
        except (zipfile.BadZipFile, OSError) as error:
            raise InputError(f"{self._path}: the .npz file is truncated or damaged. Save it again.") from error

    def evaluate(self, node: Layer, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            with self._opened() as archive, archive.open(f"{node.name}.npy") as member:
                return [np.lib.format.read_array(member, allow_pickle=False)]
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f'{self._path}: array "{node.name}" is damaged, or holds pickled objects.') from error
