"""Reads a text graph (.param), however it was saved, and says where ncnn would read it otherwise."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain, islice

from ..ops.base import LayerFault
from ..support.errors import Remedy
from ..support.phrases import counted
from .records import MAGIC, MAX_LAYERS, MAX_STRING, Graph, Notes, Record, quoted, refusal, too_many_layers
from .values import C_FLOAT, pair_id, parse_pair

LINE = re.compile(r"([^\r\n]*)(\r{0,2}\n|\r|\Z)")
WORD = re.compile(r"[^ \t\v\f]+")
PAIR = re.compile(r'(?:#|//).*|[^ \t\v\f="]*="[^"]*"[^ \t\v\f]*|[^ \t\v\f]+')
"""What follows a layer's names: a comment, a pair whose quotes may hold blanks, or any other word."""
COMMENT = ("#", "//")

_COUNT = re.compile(r"[-+]?[0-9]{1,18}")
# What web pages and word processors put in place of blanks, minus signs and quotes.
_PLAIN = str.maketrans("\xa0\u2007\u2009\u202f\u3000\u2212\u2013\u201c\u201d", '     --""', "\u200b\ufeff")
_LOOSE_SIGN = re.compile(r"(?<![ \t])[ \t]*([=,])[ \t]*(?![ \t]|-?[0-9]+[ \t]*=)")
_C_FLOAT_VALUE = re.compile(rf"(?<=[=,]){C_FLOAT.pattern}(?![^, \t])")
_RESAVE = "ncnn rejects that: save it as UTF-8 without a byte-order mark."
_MOST_JUNK = 100


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The file's byte-order mark, and its codec."""
    codec = json.detect_encoding(data).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):  # with its byte order, so that an edited file keeps it
        codec += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    if data.startswith(bom := "\ufeff".encode(codec)):
        return bom, codec
    is_text = re.match("[\t-~]{4}", data[:16].decode(codec, "replace"))  # weights, too, may start with zero bytes
    return b"", codec if is_text else "utf-8"


def parse_text(data: bytes, notes: Notes) -> Graph:
    text = _decode(data, notes)
    if max(text.count("\n"), text.count("\r")) > 4 * MAX_LAYERS:
        raise too_many_layers(notes.path)
    comments: list[int] = []
    declared, header_line, lines = _read_header(_meaningful_lines(text, comments, notes), notes)
    records, junk = _read_layers(lines, declared[0] if declared else None, notes)
    if not records:
        advice = "It may be truncated: download or export it again."
        raise refusal(notes.path, "The graph has no layers.", advice)
    for line in comments:
        _note_comment(line, notes, is_read=line < records[-1].end)
    if not declared:
        return Graph(records)
    layers, blobs = declared
    made = sum(len(record.outputs) for record in records)
    advice = f'Make the header "{len(records)} {made}", or run `layerscope optimize`.'
    if layers != len(records) and not len(records) < layers <= len(records) + junk:  # else right, once those are mended
        effect = "ignore the rest" if 0 < layers < len(records) else "reject it"
        message = f"The header declares {counted(layers, 'layer')}, but the file holds {len(records):,}"
        message += f"; ncnn would {effect}."
        notes.misread(message, advice, header_line, str(layers), str(len(records)), remedy=Remedy.OPTIMIZE)
    elif blobs < made and not any(record.fault for record in records):
        message = f"The header declares {counted(blobs, 'blob')}, but the layers make {made:,}; ncnn would reject it."
        notes.misread(message, advice, header_line, str(blobs), str(made), remedy=Remedy.OPTIMIZE)
    lacking = layers - len(records) if layers > len(records) and blobs > made else 0
    if lacking and not text.rstrip(" \t").endswith(("\n", "\r")):
        message = f"The file is truncated: it stops in mid-line, {counted(lacking, 'layer')} short of its header."
        notes.error(message, "Download or export it again.", records[-1].end)
        return Graph(records)
    return Graph(records, lacking)


def _decode(data: bytes, notes: Notes) -> str:
    bom, codec = encoding_of(data)
    if codec != "utf-8":
        notes.misread(f"The file is encoded as {codec[:6].upper()}.", _RESAVE, 1)
    elif bom:
        notes.misread("The file starts with a byte-order mark (BOM).", _RESAVE, 1)
    # Names are bytes to ncnn, so those in another code page stay distinct, and legible, as escapes.
    text = data[len(bom) :].decode(codec, "backslashreplace").rstrip("\0\x1a")
    if "\r\n" in text:
        notes.warn("Lines end in CRLF.", "Older releases of ncnn can misread that: save it with LF line ends.", 1)
    elif "\r" in text:
        notes.warn("Lines end in CR.", "ncnn can misread that: save it with LF line ends.", 1)
    return text


def _meaningful_lines(text: str, comments: list[int], notes: Notes) -> Iterator[tuple[int, str]]:
    """The lines that are neither blank nor a comment, with their numbers. Those of comments go into `comments`."""
    tabs_noted = False
    for number, match in enumerate(LINE.finditer(text), 1):
        line = match[1].strip(" \t\v\f")
        if line.startswith(COMMENT):
            comments.append(number)
        elif line.strip():
            if "\t" in line and not tabs_noted:
                advice = "Older releases of ncnn skip the parameter after a tab: use spaces."
                notes.warn("Fields are separated by tabs.", advice, number)
                tabs_noted = True
            yield number, line


def _note_comment(line: int, notes: Notes, is_read: bool = True) -> None:
    """`is_read` is false after the last layer, where ncnn has stopped reading."""
    notes.warn("This comment is skipped.", "ncnn has no comments: remove them.", line, breaks_ncnn=is_read)


def _read_header(
    lines: Iterator[tuple[int, str]], notes: Notes
) -> tuple[tuple[int, int] | None, int, Iterator[tuple[int, str]]]:
    """The counts of layers and blobs, their line, and the lines after it."""
    numbers: list[int] = []
    last, first_words = 1, ""
    for number, line in lines:
        before_comment, *comment = re.split("#|//", line.translate(_PLAIN), maxsplit=1)
        words = before_comment.split(maxsplit=3)
        if len(numbers) + len(words) > 3 or not all(map(_COUNT.fullmatch, words)):
            lines, first_words = chain([(number, line)], lines), line
            break
        if comment:
            _note_comment(number, notes)
        numbers += map(int, words)
        last = number
    if numbers[:1] == [MAGIC]:
        del numbers[0]
    elif len(numbers) in (0, 2) and _read_layer(0, first_words.translate(_PLAIN)):
        notes.misread(f"The magic number {MAGIC} is missing.", "ncnn rejects that: put it on the first line.", 1)
    else:
        found = quoted(str(numbers[0]) if numbers else first_words, 30)
        raise refusal(notes.path, f"This is not an ncnn graph: it starts with {found}, not the magic number {MAGIC}.")
    if len(numbers) == 2:
        return (numbers[0], numbers[1]), last, lines
    notes.misread("The counts of layers and blobs are missing.", "ncnn needs both, after the magic number.", last)
    return None, last, lines


def _read_layers(lines: Iterator[tuple[int, str]], declared: int | None, notes: Notes) -> tuple[list[Record], int]:
    """Also the number of lines that are no layer."""
    records: list[Record] = []
    junk = 0
    for number, line in lines:
        if records and "=" in line and pair_id(line) is not None:
            previous = records[-1]
            notes.misread(f"The parameters of {previous} go on in this line.", "ncnn needs them on one line.", number)
            _read_pairs(previous, line)
            previous.end = number
            continue
        record = _read_layer(len(records), line)
        if record is None or record.fault:
            record = _read_loosely(len(records), line, number, notes) or record
        if record:
            record.line = record.end = number
            record.text = line
            records.append(record)
            _note_oddities(record, notes)
        elif declared is not None and 0 < declared <= len(records):
            notes.warn(f"The text after the last layer is ignored: {quoted(line)}.", "Remove it.", number)
        else:
            advice = "A layer is a type, a name, the counts of its inputs and outputs, that many blobs, and parameters."
            notes.error(f"This line is not a whole layer: {quoted(line)}.", advice, number)
            junk += 1
        if len(records) > MAX_LAYERS:
            raise too_many_layers(notes.path)
        if junk > _MOST_JUNK:
            break
    return records, junk


def _read_layer(index: int, line: str) -> Record | None:
    """None unless the line has a layer's type, name, counts and blobs."""
    is_simple = line.isascii() and '"' not in line and line.isprintable()
    words = line.split() if is_simple else WORD.findall(line)
    if len(words) < 4 or not (_COUNT.fullmatch(words[2]) and _COUNT.fullmatch(words[3])):
        return None
    middle = 4 + int(words[2])
    end = middle + int(words[3])
    if not 4 <= middle <= end <= len(words) or (end > 4 and pair_id(words[end - 1]) is not None):
        return None
    record = Record(index, words[0], words[1], words[4:middle], words[middle:end])
    if end < len(words):
        _read_pairs(record, " ".join(words[end:]) if is_simple else line[end_of_words(line, end) :])
    return record


def end_of_words(line: str, count: int) -> int:
    return max((match.end() for match in islice(WORD.finditer(line), count)), default=0)


def _read_pairs(record: Record, text: str) -> None:
    for token in PAIR.findall(text):
        if token.startswith(COMMENT):
            return
        try:
            id, value = parse_pair(token)
            record.params[id] = value
        except LayerFault as fault:
            record.fault = record.fault or fault.with_traceback(None)


def _read_loosely(index: int, line: str, number: int, notes: Notes) -> Record | None:
    """A second try at a line that was typed with blanks in its pairs, or pasted from a document."""
    plain = line.translate(_PLAIN)
    tidy = _LOOSE_SIGN.sub(r"\1", plain)
    record = _read_layer(index, tidy) if tidy != line else None
    if record is None or record.fault:
        return None
    if plain != line:
        notes.misread(f"{record} has typographic blanks, dashes or quotes.", "ncnn needs the ASCII ones.", number)
    if tidy != plain:
        notes.misread(f"{record} has blanks inside a parameter.", "ncnn allows none around = or a comma.", number)
    return record


def _note_oddities(record: Record, notes: Notes) -> None:
    line, names = record.text, [record.name, *record.inputs, *record.outputs]
    if "#" in line or "//" in line:
        pairs = PAIR.findall(line, end_of_words(line, len(names) + 3))
        if pairs and pairs[-1].startswith(COMMENT):
            _note_comment(record.end, notes)
    if "f" in line and (found := _C_FLOAT_VALUE.search(line, end_of_words(line, len(names) + 3))):
        advice = "Today's ncnn rejects that: drop the f, or run `layerscope optimize`."
        notes.misread(f"{record} has the number {quoted(found[0])}.", advice, record, remedy=Remedy.OPTIMIZE)
    if len(line) > MAX_STRING // 4 and len(max(names, key=len).encode()) > MAX_STRING:
        notes.misread(
            f"This {record.type} has a name of over {MAX_STRING} bytes.", "ncnn misreads it: shorten it.", record
        )
