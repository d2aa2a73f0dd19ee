import pytest
from harness import layer
from oracle import run_in_ncnn

from layerscope.engine.ops.base import LayerFault
from layerscope.engine.ops.expression import MAX_DEPTH, Expression

SHAPE = (2, 3, 7)
REAL = "sqrt rsqrt reciprocal exp log log10 erf sin cos tan asin acos atan sinh cosh tanh asinh atanh"
TERMS = [
    *(f"{name}(0.6)" for name in REAL.split()),
    "acosh(0h)",
    *(
        f"{name}({x})"
        for name in ("abs", "neg", "sign", "square", "trunc", "ceil", "floor", "round")
        for x in ("-2.5", "0h")
    ),
    *(
        f"{name}({operands})"
        for name in ("+", "-", "*", "/", "//", "max", "min", "atan2", "fmod", "logaddexp", "remainder")
        for operands in ("neg(0w),0c", "-7.5,2.0", "-6,0h")
    ),
    *(f"{name}(0w,0c)" for name in ("pow", "and", "or", "xor", "lshift", "rshift")),
    "//(max(-7,-8.5),2)",
    "+(0d,0n)",
]


@pytest.mark.parametrize("term", TERMS)
def test_agrees_with_ncnn(term):
    text = f"+(1000,*(17,{term})),1"
    [y] = run_in_ncnn(layer("Interp", SHAPE, method=1, size_expr=text)).values()
    assert Expression(text, 1).evaluate([SHAPE]) == [y.shape[2], 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("+(1)", "every operator has its operands"),
        ("1w", "names only its 1 inputs"),
        ("0x", "known operators"),
        ("//(1,0)", "defined 32-bit value"),
        ("sqrt(-1)", "defined 32-bit value"),
        ("lshift(1,2000000000)", "defined 32-bit value"),
        ("pow(9,999)", "defined 32-bit value"),
        ("1e999", "defined 32-bit value"),
        ("neg(" * MAX_DEPTH + "1", f"limit of {MAX_DEPTH} levels"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(LayerFault, match=message):
        Expression(text, 1).evaluate([SHAPE])
