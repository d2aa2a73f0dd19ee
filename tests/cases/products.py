"""Matrix products, attention and recurrent layers."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from .case import chain, layer, spell
from .dice import cases


def _dynamic_int8(case):
    """Its inputs get all their bits: coarse ones often scale to a half exactly, which may round either way."""
    rng = np.random.default_rng(0)
    given = {blob: rng.standard_normal(shape, np.float32) for blob, shape in case.shapes.items()}
    return replace(case, given=given, leeway=0.02)


def _inner_product(dice):
    shape, outputs = dice.shape(), dice.channels()
    inputs = shape[1] if len(shape) == 2 and dice.random() < 0.8 else prod(shape)
    return shape, {"num_output": outputs, "bias_term": dice.random() < 0.85, "weight_data_size": inputs * outputs}


@cases(8)
def inner_product(dice):
    shape, params = _inner_product(dice)
    return layer("InnerProduct", shape, **params, **dice.activation())


@cases(4)
def inner_product_int8(dice):
    shape, params = _inner_product(dice)
    spelt = spell("InnerProduct", **params, **dice.activation(), int8_scale_term=2)
    return chain(shape, *["Quantize"] * (dice.turn % 3 == 2), spelt)


@cases(3)
def embed(dice):
    outputs, vocabulary = dice.channels(), dice.randint(2, 40)
    params = {"num_output": outputs, "vocabulary": vocabulary, "weight_data_size": outputs * vocabulary}
    ids = dice.integers((dice.extent(),), -2, vocabulary + 2)
    return layer("Embed", ids, **params, bias_term=dice.cycle(0, 1), int8_scale_term=dice.cycle(0, 0, 1))


def _gemm(dice, **more):
    m, n, k = dice.channels(), dice.channels(), dice.channels()
    params = {name: dice.flip() for name in ("transpose_a", "transpose_b", "output_transpose")}
    stored_a, stored_b = dice.cycle((0, 1), (0, 0), (1, 0), (0, 1))
    params |= {"m": m, "n": n, "k": k, "constant_a": stored_a, "constant_b": stored_b}
    params |= {"alpha": dice.pick(1, 0.6), "beta": dice.pick(1, -1.5), "output_n1m": dice.random() < 0.2} | more
    a, b = (k, m) if params["transpose_a"] else (m, k), (n, k) if params["transpose_b"] else (k, n)
    inputs = [dice.pick(x, x, (x[0], 1, x[1])) for x, stored in ((a, stored_a), (b, stored_b)) if not stored]
    if dice.flip():
        params |= {"constant_c": 1, "c_layout": dice.pick(-1, 0, 1, 2, 3, 4, 4)}
    else:
        inputs += dice.pick([], [(1,)], [(m,)], [(n,)], [(m, 1)], [(1, n)], [(m, n)])
    return layer("Gemm", *inputs, **params)


@cases(20)
def gemm(dice):
    return _gemm(dice)


@cases(4)
def gemm_int8(dice):
    return _dynamic_int8(_gemm(dice, quantize_term=2))


def _in_blocks(dice, make):
    term = dice.cycle(400, 600, 800) + 10 * dice.flip() + dice.randrange(3)
    return make(quantize_term=term) if term < 800 else _dynamic_int8(make(quantize_term=term))


@cases(6)
def gemm_in_blocks(dice):
    n, k = dice.channels(), dice.pick(7, 32, 45, 64, 131, 256)
    params = {"constant_b": 1, "transpose_b": 1, "n": n, "k": k, "constant_c": 1, "c_layout": dice.pick(-1, 4)}
    return _in_blocks(dice, partial(layer, "Gemm", (dice.extent(), k), **params))


@cases(16)
def matmul(dice):
    (m, n, k), batch, transposed = (dice.channels() for _ in range(3)), (dice.randint(2, 3), 4), dice.flip()

    def operand(rank, matrix):
        return (k,) if rank == 1 else (*(dice.pick(1, size, size) for size in batch[4 - rank :]), *matrix)

    a, b = operand(dice.cycle(1, 2, 3, 4), (m, k)), operand(1 + dice.turn // 4 % 4, (n, k) if transposed else (k, n))
    return layer("MatMul", a, b, transpose_b=transposed)


_EQUATIONS = "ik,kj->ij ijl,kl->ijk ii ij->i ji->ij i,j->ij ijm,imk->ijk ik,jl,kl->ij imjn,kmnl->ijkl jik,jk->i".split()  # noqa: SIM905


@cases(len(_EQUATIONS))
def einsum(dice):
    equation, extents = dice.cycle(*_EQUATIONS), {letter: dice.randint(2, 8) for letter in "ijklmn"}
    shapes = [tuple(extents[letter] for letter in term) for term in equation.split("->")[0].split(",")]
    return layer("Einsum", *(dice.values(shape, -1, 2) for shape in shapes), equation=list(equation.encode()))


def _attention(dice, **more):
    heads, each, sequences = dice.randint(1, 4), dice.pick(3, 4, 8, 11), dice.cycle(1, 2, 3)
    queries, keys, embed = dice.extent(), dice.extent(), heads * each
    query_dim, key_dim, value_dim = (dice.pick(embed, dice.channels()) for _ in range(3))
    keys, key_dim = (queries, query_dim) if sequences == 1 else (keys, key_dim)
    value_dim = value_dim if sequences == 3 else key_dim
    inputs = [(queries, query_dim), (keys, key_dim), (keys, value_dim)][:sequences]
    params = {"embed_dim": embed, "heads": heads, "weight_data_size": embed * query_dim}
    params |= {"key_dim": key_dim, "value_dim": value_dim} | dice.pick({}, {"scale": 0.3}) | more
    past = []
    if params.get("kv_cache"):
        past = [(heads, dice.extent() if sequences == 1 else keys, each)] * 2
        keys += past[0][1] * (sequences == 1)
    masks = dice.pick([], [(queries, keys)], [(heads, queries, keys)])
    case = layer("MultiHeadAttention", *inputs, *masks, *past, outputs=1 + len(past), attn_mask=len(masks), **params)
    return replace(case, slack=2)


@cases(9)
def attention(dice):
    return _attention(dice, kv_cache=dice.turn // 3 % 3 == 2)


@cases(2)
def attention_int8(dice):
    return _dynamic_int8(_attention(dice, quantize_term=2))


@cases(3)
def attention_in_blocks(dice):
    return _in_blocks(dice, partial(_attention, dice))


def _sdpa(dice, **more):
    groups, queries, keys, each, value_each = dice.randint(1, 4), *(dice.extent() for _ in range(4))
    heads, earlier = groups * dice.randint(1, 2), dice.cycle(0, 0, dice.extent())
    inputs = [(heads, queries, each), (groups, keys, each), (groups, keys, value_each)]
    masks = dice.pick([], [(queries, keys + earlier)], [(heads, queries, keys + earlier)])
    past = [(groups, earlier, each), (groups, earlier, value_each)] if earlier else []
    params = {"attn_mask": len(masks), "kv_cache": bool(past), "scale": dice.pick(0, 0.3)}
    case = layer("SDPA", *inputs, *masks, *past, outputs=1 + len(past), **params, **more)
    return replace(case, unlike_ncnn="ncnn keeps its caches in a layout of its own" if past else "")


@cases(6)
def sdpa(dice):
    return _sdpa(dice)


@cases(3)
def sdpa_int8(dice):
    return _dynamic_int8(_sdpa(dice, int8_scale_term=1))


@cases(4)
def rotary(dice):
    (heads, length, half), (interleaved, full) = dice.shape(3), dice.cycle((0, 0), (1, 0), (0, 1), (1, 1))
    table = (length + dice.pick(0, 0, 2), half * (1 + full))
    return layer("RotaryEmbed", (heads, length, 2 * half), table, table, interleaved=interleaved)


def _recurrent(dice, type, **more):
    direction, inputs, outputs = dice.cycle(0, 1, 2), dice.channels(), dice.channels()
    sides, hidden = 1 + (direction == 2), dice.pick(outputs, dice.channels()) if type == "LSTM" else outputs
    size = sides * {"RNN": 1, "GRU": 3, "LSTM": 4}[type] * hidden * inputs
    states = [(sides, outputs), (sides, hidden)][: (1 + (type == "LSTM")) * (dice.turn % 2)]
    params = {"num_output": outputs, "weight_data_size": size, "direction": direction}
    params |= {"hidden_size": hidden} if hidden != outputs else {}
    case = layer(type, (dice.extent(), inputs), *states, outputs=1 + len(states), **params, **more)
    return replace(case, slack=2)


@cases(6, "RNN", "GRU", "LSTM")
def recurrent(dice, type):
    return _recurrent(dice, type)


@cases(2, "RNN", "GRU", "LSTM")
def recurrent_int8(dice, type):
    return replace(_dynamic_int8(_recurrent(dice, type, int8_scale_term=1)), on_reference=True)
