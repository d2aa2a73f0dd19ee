#version 450
// The rows of w that x names.

#include "common.glsl"
#include "x_to_y.glsl"
#include "weights.glsl"

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    ivec4 rows = clamp(floatBitsToInt(x_load4(quad, 0)), 0, w_outer - 1);
    vec4 values;
    [[unroll]] for (int lane = 0; lane < 4; lane++) values[lane] = w_load(rows[lane], position);
    y_store4(quad, position, values);
}
