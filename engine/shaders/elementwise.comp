#version 450
// y = function(operation(a, b, c)), one quad a thread.

#include "common.glsl"
#include "functions.glsl"
#include "operands.glsl"

CHOICE(10, OPERATION);
FUNCTION(11, function, ALL_CASES)

// Division may be a few units off in the last place, which would move a whole quotient across an integer.
vec4 divide_exactly(vec4 a, vec4 b) {
    precise vec4 estimate = a / b, whole = roundEven(estimate), product = whole * b;
    return mix(estimate, whole, equal(product, a));
}

vec4 remainder(vec4 a, vec4 b, vec4 whole) { return if_equal(whole, 0.0, a, fma(-whole, b, a)); }

real4 operate(real4 a, real4 b, real4 c) {
    vec4 wide_a = vec4(a), wide_b = vec4(b);
    switch (OPERATION) {
    case RAISE: return real4(power(wide_a, wide_b));
    case ATAN2: return real4(arctangent(wide_a, wide_b));
    case FMOD: return real4(remainder(wide_a, wide_b, trunc(divide_exactly(wide_a, wide_b))));
    case REMAINDER: return real4(remainder(wide_a, wide_b, roundEven(0.5 * divide_exactly(2.0 * wide_a, wide_b))));
    case FLOOR_DIVIDE: return real4(floor(divide_exactly(wide_a, wide_b)));
    case LOGADDEXP:
        return real4(max(wide_a, wide_b) + log1p(exp(mix(-abs(wide_a - wide_b), vec4(0), equal(wide_a, wide_b)))));
    }
    return calculate(OPERATION, a, b, c);
}

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    real4 result = operate(a_operand(quad, position), b_operand(quad, position), c_operand(quad, position));
    vec4 values = function(vec4(result));
    y_store4(quad, position, y_ELEMENT == INT8 ? quantize(values) : values);
}
