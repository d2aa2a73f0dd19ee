"""Turns the records of a graph file into layers: blobs are linked, types looked up, and parameters checked."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace
from difflib import get_close_matches
from math import prod

from ..model.graph import MASK_ID, MAX_ELEMENTS, Layer
from ..ops.base import LayerFault, Op
from ..ops.expect import TOO_MANY_AXES
from ..ops.params import ARRAY_KEY
from ..support.errors import Error, Remedy
from ..support.shell import join_words
from .records import Notes, Record, quoted
from .spelling import MASK, misspellings

_MOST_GUESSES = 20  # a guess looks at many names, so a graph full of mistakes gets only the first few
_NEARBY_BLOBS = 200
_UNCONVERTED = ("aten::", "prim::", "torch.", "Tensor.", "nn.", "F.", "pnnx.")
_RESHAPING = ("Tensor.reshape", "Tensor.view", "Tensor.permute", "torch.permute", "torch.transpose", "torch.unsqueeze")


def assemble(records: list[Record], types: Mapping[str, type[Op]], notes: Notes) -> list[Layer]:
    _link(records, notes)
    read = {blob for record in records for blob in record.inputs}
    advice: dict[str, str] = {}
    made: dict[tuple[object, ...], Op] = {}  # large graphs repeat a few layers, and copying is quicker than checking
    layers = []
    computed: dict[str, bool] = {}  # for each blob that a run can reach, whether it takes any work
    for record in records:
        op, fault, mask = None, None, 0
        if record.type not in types and not record.outputs:
            message = f'Layer "{record.name}" has the unknown type {quoted(record.type)}, but it makes no blob.'
            notes.warn(message, "It never runs, and only holds settings. Your app has to register its type.", record)
            fault = record.fault  # it can be written back, but only if all its parameters were read
        elif record.type not in types:
            if record.type not in advice:
                advice[record.type] = _type_advice(record.type, types if len(advice) < _MOST_GUESSES else ())
            message = f'Layer "{record.name}" has the unknown type {quoted(record.type)}.'
            before = next((x for x in record.inputs if computed.get(x)), None)
            cut = f" To run the model up to here, give --blob {join_words([before])}." if before else ""
            details = advice[record.type] + cut, record, "a known layer type", record.type
            notes.error(message, *details, remedy=Remedy.PLUGIN, breaks_ncnn=False)
        else:
            _drop_surplus(record, types[record.type], read, notes)
            _drop_arrays(record, types[record.type], notes)
            try:
                key = (record.type, len(record.inputs), len(record.outputs), repr(record.params), record.fault)
                op = made[key] = copy(made[key]) if key in made else _make_op(record, types[record.type])
                mask = MASK.resolve(record.params[MASK_ID]) if MASK_ID in record.params else 0
            except LayerFault as error:
                op, fault = None, error
        if op and computed.keys() >= set(record.inputs):
            works = any(record.type != "Split" or computed[blob] for blob in record.inputs)
            computed |= dict.fromkeys(record.outputs, works)
        inputs, outputs, place = tuple(record.inputs), tuple(record.outputs), (record.line, record.offset, record.text)
        layers.append(Layer(record.index, record.type, record.name, inputs, outputs, record.params, op, mask, *place))
        _note_spellings(layers[-1], record, notes)
        if fault:
            notes.add(replace(layers[-1].explain(notes.path, fault), breaks_ncnn=True))
    return layers


def _drop_surplus(record: Record, type: type[Op], read: Collection[str], notes: Notes) -> None:
    """Until 2025, ncnn ignored all but the first input and output of a layer that takes one of each."""
    if not type.input_counts == type.output_counts == range(1, 2) or any(x in read for x in record.outputs[1:]):
        return
    if surplus := [*record.inputs[1:], *record.outputs[1:]]:
        advice = "Today's ncnn rejects that: remove it and lower the count before it, or run `layerscope optimize`."
        message = f'{record} takes one input and one output, so "{surplus[0]}" is ignored.'
        notes.misread(message, advice, record, remedy=Remedy.OPTIMIZE)
        del record.inputs[1:], record.outputs[1:]


def _drop_arrays(record: Record, type: type[Op], notes: Notes) -> None:
    """ncnn ignores an array that stands in place of a number, as the axes of an old Squeeze do."""
    for id, value in [item for item in record.params.items() if isinstance(item[1], tuple)]:
        param = next((param for param in type.declared().values() if param.id == id), None)
        if param is None or param.is_array or param.element is str:
            continue
        # Without its count, such a list is more likely a decimal comma; and an array of one is read as its number.
        is_counted = record.line is None or f"{ARRAY_KEY - id}=" in record.text
        if (is_counted and isinstance(value, tuple) and len(value) != 1) or (record.type == "Squeeze" and id == 0):
            message = f"{record} has an array for {param}, which is ignored, as ncnn ignores it."
            notes.warn(message, "An old converter wrote it: delete it, or convert the model again.", record)
            del record.params[id]


def _make_op(record: Record, type: type[Op]) -> Op:
    if record.fault:
        raise record.fault
    try:
        op = type(record.params, len(record.inputs), len(record.outputs))
        blocks = op.blocks()
    except (ArithmeticError, LookupError, ValueError, Error) as error:
        raise LayerFault("parameters that work together", f"ones that do not ({error})") from error
    for block in blocks:
        if min(block.shape) < 0 or prod(block.shape) > MAX_ELEMENTS:
            limit = f"{block.name} weights within the limit of {MAX_ELEMENTS:,} values"
            raise LayerFault(limit, "x".join(map(str, block.shape)))
    return op


def _type_advice(type: str, known: Collection[str]) -> str:
    if type in _RESHAPING:
        return f"pnnx left it as it was: it lacked the input shapes, or there are too many axes. {TOO_MANY_AXES}"
    if type.startswith(_UNCONVERTED):
        return "pnnx left this PyTorch operator as it was: give it the input shapes, or supply a plugin."
    by_lower_case = {name.lower(): name for name in known}
    guesses = get_close_matches(type[:100].lower(), by_lower_case, 1, 0.75)
    guess = "".join(f'Did you mean "{by_lower_case[match]}"? ' for match in guesses)
    return f"{guess}If it is a custom layer, supply it with a plugin."


def _link(records: list[Record], notes: Notes) -> None:
    """Renames blobs where that is needed to give each one producer, which comes before its consumers."""
    first_maker: dict[str, Record] = {}
    for record in records:
        for blob in record.outputs:
            first_maker.setdefault(blob, record)
    current: dict[str, str] = {}
    uses: dict[str, int] = {}
    first_reader: dict[str, Record] = {}
    constants: set[str] = set()  # ncnn can compute these again once it has freed them
    guesses = 0
    for record in records:
        for position, blob in enumerate(record.inputs):
            if blob in current:
                blob = record.inputs[position] = current[blob]
                if (other := first_reader.setdefault(blob, record)) is not record:
                    message = f'{record} reads blob "{blob}", which {other} reads too, with no Split between them.'
                    advice = "ncnn frees a blob once it is read: add a Split, or run `layerscope optimize`."
                    notes.warn(message, advice, record, remedy=Remedy.OPTIMIZE, breaks_ncnn=blob not in constants)
            elif blob in first_maker:
                message = f'{record} reads blob "{blob}" before {first_maker[blob]} makes it.'
                notes.error(message, "List each layer after those that it depends on.", record, "an earlier blob", blob)
                record.inputs[position] = f"{blob} (not yet made)"
            else:
                guesses += 1
                nearby = records[max(record.index - _NEARBY_BLOBS, 0) : record.index] if guesses < _MOST_GUESSES else []
                unread = [name for other in nearby for name in other.outputs if name not in first_reader]
                _note_dangling(record, blob, unread[-_NEARBY_BLOBS:], notes)
        for position, blob in enumerate(record.outputs):
            uses[blob] = uses.get(blob, 0) + 1
            if uses[blob] > 1:
                message = f'{record} reuses the name of blob "{blob}", which {first_maker[blob]} has made.'
                advice = "ncnn would give later layers the first of the two: give each blob a name of its own."
                if not record.fault:  # which is then the likelier cause, and is reported
                    notes.error(message, advice, record, "a new blob name", blob)
                record.outputs[position] = f"{blob} ({uses[blob]})"
            current[blob] = record.outputs[position]
        if record.type != "Input" and constants.issuperset(record.inputs):
            constants.update(record.outputs)


def _note_dangling(record: Record, blob: str, unread: list[str], notes: Notes) -> None:
    guess = "".join(f'Did you mean "{match}"? ' for match in get_close_matches(blob[:100], unread, 1))
    advice = f"{guess}If it is an input of the model, add an Input layer for it."
    notes.error(f'{record} reads blob "{blob}", which no layer makes.', advice, record, "an earlier blob", blob)


def _note_spellings(layer: Layer, record: Record, notes: Notes) -> None:
    for param, advice, breaks_ncnn in misspellings(layer):
        value = layer.params[param.id]
        written = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        message = f"{record} has {quoted(written)} for {param}."
        notes.warn(message, advice, record, found=written, breaks_ncnn=breaks_ncnn)
