#version 450
// Up to four elementwise steps over up to four tensors, one quad a thread: `Formula` in merged.py.

#include "common.glsl"
#include "functions.glsl"
#include "operands.glsl"

#define TENSOR d
#define BINDING 4
#include "tensor.glsl"
OPERAND(300, d)

CHOICE(10, STEPS);

// The tensors' values, and then each step's result. A source is an index into these, or negative for a number.
const int TENSORS = 4;
real4 known[TENSORS + 3];

#define SOURCE(id, name)                                                                                               \
    CHOICE(id, name##_SOURCE);                                                                                         \
    FLOAT_PARAMETER(id + 1, name##_number);                                                                            \
    real4 name##_value() { return name##_SOURCE < 0 ? real4(name##_number) : known[max(name##_SOURCE, 0)]; }

#define STEP(id, name)                                                                                                 \
    CHOICE(id, name##_OPERATION);                                                                                      \
    FUNCTION(id + 1, name##_function, ACTIVATION_CASES)                                                                \
    SOURCE(id + 4, name##_a)                                                                                           \
    SOURCE(id + 6, name##_b)                                                                                           \
    SOURCE(id + 8, name##_c)                                                                                           \
    vec4 name() {                                                                                                      \
        real4 result = calculate(name##_OPERATION, name##_a_value(), name##_b_value(), name##_c_value());              \
        return name##_function(vec4(result));                                                                          \
    }

STEP(310, step0)
STEP(320, step1)
STEP(330, step2)
STEP(340, step3)

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    known[0] = a_operand(quad, position);
    known[1] = b_operand(quad, position);
    known[2] = c_operand(quad, position);
    known[3] = d_operand(quad, position);
    known[TENSORS] = real4(step0());
    vec4 values = step1();
    if (STEPS > 2) {
        known[TENSORS + 1] = real4(values);
        values = step2();
    }
    if (STEPS > 3) {
        known[TENSORS + 2] = real4(values);
        values = step3();
    }
    y_store4(quad, position, values);
}
