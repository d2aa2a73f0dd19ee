"""Turns the records of a graph file into layers: blobs are linked, types looked up, and parameters checked."""

import shlex
from collections.abc import Collection, Mapping
from copy import copy
from difflib import get_close_matches
from math import isfinite, prod

from ..model.graph import MASK_ID, MAX_ELEMENTS, Layer
from ..ops.base import LayerFault, Op, Param, ParamValue
from ..support.errors import Error, Remedy
from .records import Notes, Record, quoted
from .values import format_pair

_MASK = Param(MASK_ID, name="mask")
_MOST_GUESSES = 20  # a guess looks at many names, so a graph full of mistakes gets only the first few
_NEARBY_BLOBS = 200
_UNCONVERTED = ("aten::", "prim::", "torch.", "Tensor.", "nn.", "F.", "pnnx.")


def assemble(records: list[Record], types: Mapping[str, type[Op]], notes: Notes) -> list[Layer]:
    _link(records, notes)
    read = {blob for record in records for blob in record.inputs}
    advice: dict[str, str] = {}
    schemas: dict[str, dict[int, Param]] = {}
    made: dict[tuple[object, ...], Op] = {}  # large graphs repeat a few layers, and copying is quicker than checking
    layers = []
    computed: dict[str, bool] = {}  # for each blob that a run can reach, whether it takes any work
    for record in records:
        op, fault, mask = None, None, 0
        if record.type not in types:
            if record.type not in advice:
                advice[record.type] = _type_advice(record.type, types if len(advice) < _MOST_GUESSES else ())
            message = f'Layer "{record.name}" has the unknown type {quoted(record.type)}.'
            before = next((x for x in record.inputs if computed.get(x)), None)
            cut = f" To run the model up to here, give --blob {shlex.quote(before)}." if before else ""
            notes.error(
                message, advice[record.type] + cut, record, "a known layer type", record.type, remedy=Remedy.PLUGIN
            )
        else:
            _drop_surplus(record, types[record.type], read, notes)
            try:
                key = (record.type, len(record.inputs), len(record.outputs), repr(record.params), record.fault)
                op = made[key] = copy(made[key]) if key in made else _make_op(record, types[record.type])
                mask = _MASK.resolve(record.params[MASK_ID]) if MASK_ID in record.params else 0
                if record.type not in schemas:
                    schemas[record.type] = {param.id: param for param in (*op.declared().values(), _MASK)}
                _note_spellings(record, schemas[record.type], notes)
            except LayerFault as error:
                op, fault = None, error
        if op and computed.keys() >= set(record.inputs):
            works = any(record.type != "Split" or computed[blob] for blob in record.inputs)
            computed |= dict.fromkeys(record.outputs, works)
        inputs, outputs, place = tuple(record.inputs), tuple(record.outputs), (record.line, record.offset, record.text)
        layers.append(Layer(record.index, record.type, record.name, inputs, outputs, record.params, op, mask, *place))
        if fault:
            notes.add(layers[-1].explain(notes.path, fault))
    return layers


def _drop_surplus(record: Record, type: type[Op], read: Collection[str], notes: Notes) -> None:
    """Until 2025, ncnn ignored all but the first input and output of a layer that takes one of each."""
    if not type.input_counts == type.output_counts == range(1, 2) or any(x in read for x in record.outputs[1:]):
        return
    if surplus := [*record.inputs[1:], *record.outputs[1:]]:
        advice = "Today's ncnn rejects that: remove it and lower the count before it, or run `layerscope optimize`."
        message = f'{record} takes one input and one output, so "{surplus[0]}" is ignored.'
        notes.warn(message, advice, record, remedy=Remedy.OPTIMIZE)
        del record.inputs[1:], record.outputs[1:]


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
    guesses = 0
    for record in records:
        for position, blob in enumerate(record.inputs):
            if blob in current:
                blob = record.inputs[position] = current[blob]
                if (other := first_reader.setdefault(blob, record)) is not record:
                    message = f'{record} reads blob "{blob}", which {other} reads too, with no Split between them.'
                    advice = "ncnn frees a blob once it is read: add a Split, or run `layerscope optimize`."
                    notes.warn(message, advice, record, remedy=Remedy.OPTIMIZE)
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


def _note_dangling(record: Record, blob: str, unread: list[str], notes: Notes) -> None:
    guess = "".join(f'Did you mean "{match}"? ' for match in get_close_matches(blob[:100], unread, 1))
    advice = f"{guess}If it is an input of the model, add an Input layer for it."
    notes.error(f'{record} reads blob "{blob}", which no layer makes.', advice, record, "an earlier blob", blob)


def _note_spellings(record: Record, schema: Mapping[int, Param], notes: Notes) -> None:
    """Warns of values that are read correctly here, but that ncnn would misread."""
    for id, value in record.params.items():
        param = schema.get(id)
        if param is None or (type(value) is int and param.annotation is int):
            continue
        if advice := _spelling_advice(value, param, record.line is not None):
            written = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            notes.warn(f"{record} has {quoted(written)} for {param}.", advice, record, found=written)


def _spelling_advice(value: ParamValue, param: Param, is_text: bool) -> str:
    items = value if isinstance(value, tuple) else (value,)
    if param.element is str:
        return "" if isinstance(value, str) else "ncnn needs a string here: put it in double quotes."
    if isinstance(value, str):
        return "ncnn needs a number here: write it without quotes."
    if param.is_array != isinstance(value, tuple):
        if isinstance(value, tuple):
            return "ncnn needs a single value here."
        return f"ncnn needs an array here: write {format_pair(param.id, (value,))}."
    if param.annotation is bool and value not in (0, 1):
        return "It is taken as 1 here, but some layers of ncnn take it as 0: write 0 or 1."
    if param.element is int:
        is_float = any(isinstance(item, float) for item in items)
        return "ncnn misreads a float where it needs an integer: drop the decimal point." if is_float else ""
    if is_text and any(isinstance(item, float) and not isfinite(item) for item in items):
        return "ncnn reads neither inf nor nan: write a large number, such as 3.4e38."
    if not param.float_bits and any(isinstance(item, int) and item for item in items):
        return "Older releases of ncnn misread an integer where they need a float: add a decimal point."
    return ""


def respelled(layer: Layer) -> dict[int, ParamValue]:
    """A layer's parameters as the types that ncnn expects."""
    params = dict(layer.params)
    for param in (*layer.op.declared().values(), _MASK) if layer.op else ():
        if param.id in params:
            params[param.id] = param.resolve(params[param.id])
    return params
