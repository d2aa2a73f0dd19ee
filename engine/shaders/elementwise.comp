#version 450
// y = function(operation(a, b, c)), one quad a thread.

#include "common.glsl"
#include "functions.glsl"

#define TENSOR y
#define BINDING 0
#include "tensor.glsl"
#define TENSOR a
#define BINDING 1
#include "tensor.glsl"
#define TENSOR b
#define BINDING 2
#include "tensor.glsl"
#define TENSOR c
#define BINDING 3
#include "tensor.glsl"

const int COPY = 0, ADD = 1, SUBTRACT = 2, MULTIPLY = 3, DIVIDE = 4, MAX = 5, MIN = 6, MULTIPLY_ADD = 7, PRELU = 8,
          RAISE = 9, ATAN2 = 10, FMOD = 11, REMAINDER = 12, FLOOR_DIVIDE = 13, LOGADDEXP = 14;
const int NUMBER = 0, SAME_POSITIONS = 1, ONE_POSITION = 2, STRIDED = 3;

CHOICE(10, OPERATION);
FUNCTION(11, function, ALL_CASES)
PARAMETER(14, height);
PARAMETER(15, width);

#define OPERAND(id, t)                                                                                                 \
    CHOICE(id, t##_FORM);                                                                                              \
    FLAG(id + 1, t##_ONE_ENTRY);                                                                                       \
    FLOAT_PARAMETER(id + 2, t##_number);                                                                               \
    PARAMETER(id + 3, t##_plane_stride);                                                                               \
    PARAMETER(id + 4, t##_row_stride);                                                                                 \
    PARAMETER(id + 5, t##_column_stride);                                                                              \
    real4 t##_operand(int quad, int position) {                                                                        \
        if (t##_FORM == NUMBER) return real4(t##_number);                                                              \
        if (t##_FORM == ONE_POSITION) position = 0;                                                                    \
        if (t##_FORM == STRIDED) position = stretch(position, t##_plane_stride, t##_row_stride, t##_column_stride);    \
        if (t##_ONE_ENTRY) return real4(t##_load(0, position));                                                        \
        return real4(t##_load4(quad, position));                                                                       \
    }

int stretch(int position, int plane_stride, int row_stride, int column_stride) {
    int line = quotient(position, width);
    return quotient(line, height) * plane_stride + modulo(line, height) * row_stride +
           modulo(position, width) * column_stride;
}

OPERAND(20, a)
OPERAND(30, b)
OPERAND(40, c)

// Division may be a few units off in the last place, which would move a whole quotient across an integer.
vec4 divide_exactly(vec4 a, vec4 b) {
    precise vec4 estimate = a / b, whole = roundEven(estimate), product = whole * b;
    return mix(estimate, whole, equal(product, a));
}

vec4 remainder(vec4 a, vec4 b, vec4 whole) { return if_equal(whole, 0.0, a, fma(-whole, b, a)); }

real4 operate(real4 a, real4 b, real4 c) {
    vec4 wide_a = vec4(a), wide_b = vec4(b);
    switch (OPERATION) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return real4(wide_a / wide_b); // in half, the reciprocal of a small divisor would overflow
    case MAX: return max(a, b);
    case MIN: return min(a, b);
    case MULTIPLY_ADD: return a * b + c;
    case PRELU: return mix(a, a * b, lessThan(a, real4(0)));
    case RAISE: return real4(power(wide_a, wide_b));
    case ATAN2: return real4(arctangent(wide_a, wide_b));
    case FMOD: return real4(remainder(wide_a, wide_b, trunc(divide_exactly(wide_a, wide_b))));
    case REMAINDER: return real4(remainder(wide_a, wide_b, roundEven(0.5 * divide_exactly(2.0 * wide_a, wide_b))));
    case FLOOR_DIVIDE: return real4(floor(divide_exactly(wide_a, wide_b)));
    case LOGADDEXP:
        return real4(max(wide_a, wide_b) + log1p(exp(mix(-abs(wide_a - wide_b), vec4(0), equal(wide_a, wide_b)))));
    }
    return a;
}

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    real4 result = operate(a_operand(quad, position), b_operand(quad, position), c_operand(quad, position));
    vec4 values = function(vec4(result));
    y_store4(quad, position, y_ELEMENT == INT8 ? quantize(values) : values);
}
