// What the two elementwise shaders share: the operands a, b and c, stretched to the shape of y, and plain arithmetic.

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

// The operations up to PRELU.
real4 calculate(int operation, real4 a, real4 b, real4 c) {
    switch (operation) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return real4(vec4(a) / vec4(b)); // in half, the reciprocal of a small divisor would overflow
    case MAX: return max(a, b);
    case MIN: return min(a, b);
    case MULTIPLY_ADD: return a * b + c;
    case PRELU: return mix(a, a * b, lessThan(a, real4(0)));
    }
    return a;
}
