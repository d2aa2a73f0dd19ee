"""Whatever a device sends, the host gives a result or one of its own errors."""

import io
import os
import random
import struct
import sys
import time
from contextlib import closing, suppress
from itertools import count, takewhile

import asking
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import layerscope
from layerscope.engine.runners.ncnn import link, protocol
from layerscope.engine.runners.ncnn.android.escaping import EscapedChannel, escaped, read_escaped
from layerscope.engine.runners.ncnn.linux import Command
from layerscope.engine.runners.ncnn.protocol import MARK, header, read_reply, read_until

NUMBERS = st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20)
EDGES = [0, 1, -1, 2, 3, 4, 5, 8, 255, 2**31 - 1, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63)]


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(max_size=40), st.integers(0, 3), NUMBERS, st.binary(max_size=40), st.integers(1, 9), st.data())
def test_a_frame_is_read_past_noise_in_any_pieces_or_not_at_all(noise, status, numbers, data, piece, draws):
    def read(sent):
        stream = io.BytesIO(sent)
        read_until(lambda size: stream.read(min(size, piece)), MARK)
        return read_reply(lambda size: stream.read(min(size, piece)))

    whole = noise + MARK[:5] + MARK + header(status, numbers, len(data)) + data
    assert read(whole) == protocol.Reply(status, tuple(numbers), data)
    with pytest.raises(protocol.Ended):
        read(whole[: draws.draw(st.integers(0, len(whole) - 1))])


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(b"\r\n\x1a\x1b[MZ"), max_size=12).map(bytes), st.integers(1, 5), st.booleans())
def test_escaped_bytes_are_read_in_any_pieces_and_never_too_far(data, piece, text_mode):
    sent = escaped(data)
    assert not set(sent) & set(b"\r\x1a")
    sent = sent.replace(b"\n", b"\r\n") if text_mode else sent
    stream, found = io.BytesIO(sent + b"next"), b""
    while len(found) < len(data):
        found += read_escaped(stream.read, min(piece, len(data) - len(found)))
    assert (found, stream.read()) == (data, b"next")
    assert len(read_escaped(io.BytesIO(data).read, piece)) <= piece  # as if damaged


def test_a_frame_passes_through_a_program_in_text_mode():
    """On Windows, that is the C runtime's own text mode."""
    echo = """
import os
if os.name == "nt":
    import msvcrt
    msvcrt.setmode(0, os.O_TEXT), msvcrt.setmode(1, os.O_TEXT)
while data := os.read(0, 4096):
    os.write(1, data if os.name == "nt" else data.replace(b"\\n", b"\\r\\n"))
"""
    data = bytes(range(256)) + b"\r\n\r"
    with closing(EscapedChannel([sys.executable, "-c", echo], 60)) as channel:
        channel.write(header(0, [10, 13, 26], len(data)), memoryview(data))
        assert read_reply(channel.read) == protocol.Reply(protocol.Status.DONE, (10, 13, 26), data)


def test_a_false_size_takes_no_memory():
    asked, stream = [], io.BytesIO(header(0, [], protocol.MOST_BYTES) + bytes(100))
    with pytest.raises(protocol.Ended):
        read_reply(lambda size: asked.append(size) or stream.read(size))
    assert max(asked) <= protocol.CHUNK


class Replay(Command):
    """A transport, and its channel, that answers each request as it was once answered."""

    patience, timed_out, status = 1, False, None

    def __init__(self, answers):
        super().__init__("box", [])
        self.answers = answers

    def start(self):
        self.stream, self.status = io.BytesIO(self.answers[b""]), None
        return self

    def write(self, *parts):
        self.stream = io.BytesIO(self.stream.read() + self.answers.get(b"".join(parts), b""))

    def read(self, size):
        return self.stream.read(size)

    def close(self, grace=0):
        self.status = 1

    def last_words(self):
        return ""

    def expect(self, patience):
        pass

    def store(self, file):
        pass


def mutated(answer, dice):
    data, kind = bytearray(answer), dice.randrange(8)
    start = len(MARK) * answer.startswith(MARK)
    numbers = struct.unpack_from("<I", data, start + 4)[0]
    if kind < 4 and numbers:
        for _ in range(dice.choice([1, 1, 1, 2, 6])):
            struct.pack_into("<q", data, start + 12 + 8 * dice.randrange(numbers), dice.choice(EDGES))
    elif kind == 4:
        kept = dice.randint(0, numbers)
        body = data[start + 12 : start + 12 + 8 * kept] + dice.randbytes(size := dice.choice([0, 3, 64, 10_000]))
        data[start:] = struct.pack("<III", dice.choice([0, 0, 0, 1, 2, 3]), kept, size) + body
    elif kind == 5:
        at = dice.randrange(len(data))
        data[at : at + dice.choice([0, 1, len(data)])] = dice.randbytes(dice.randrange(3))
    else:
        for _ in range(dice.choice([1, 4, 64])):
            data[dice.randrange(len(data))] = dice.choice([0, 127, 255, dice.randrange(256)])
    return bytes(data)


def fuzz(case, monkeypatch, seeds):
    """Whole profiles, on a recorded device some of whose replies are damaged. Returns how many gave a run."""
    answers, requests = {}, [b""]
    write, read = link.Link._exchange, protocol.read_reply

    def exchanging(self, code, numbers, parts, work_s):
        requests.append(header(code, numbers, sum(map(len, parts))) + b"".join(parts))
        return write(self, code, numbers, parts, work_s)

    def hearing(source):
        reply = read(source)
        answers.setdefault(requests[-1], header(reply.status, reply.numbers, len(reply.data)) + reply.data)
        return reply

    def profile():
        link.disconnect()
        return asking.profile(case, "ncnn,threads=1,on=box", "reference", runs=1)

    profile()  # sends the weights
    with monkeypatch.context() as patch:
        patch.setattr(link.Link, "_exchange", exchanging)
        patch.setattr(link, "read_reply", hearing)
        error = profile().output_error
    answers[b""] = MARK + answers[b""]
    monkeypatch.setattr(link, "transport_for", lambda on: Replay(damaged))
    damaged, survived = answers, 0
    assert profile().output_error == error
    weights = [1 + 5 * (request[:1] == bytes([protocol.Code.RUN])) for request in answers]
    for seed in seeds:
        dice = random.Random(seed)
        chosen = dice.choices(list(answers), weights, k=dice.choice([1, 1, 2]))
        damaged = answers | {request: mutated(answers[request], dice) for request in chosen}
        try:
            with suppress(layerscope.Error):
                layerscope.Report((profile(),)).to_json(os.devnull)
                survived += 1
        except Exception as failure:
            failure.add_note(f"seed {seed}")
            raise
    link.disconnect()
    return survived


def test_damaged_replies_give_only_our_errors(named, branching, monkeypatch):
    assert 0 < fuzz(branching, monkeypatch, range(60)) < 60


@pytest.mark.exhaustive
def test_ten_minutes_of_damaged_replies(named, branching, monkeypatch):
    end, seeds = time.monotonic() + 600, count(60)
    survived = fuzz(branching, monkeypatch, takewhile(lambda _: time.monotonic() < end, seeds))
    print(f"{next(seeds) - 61} profiles, of which {survived} gave a run")
    assert survived
