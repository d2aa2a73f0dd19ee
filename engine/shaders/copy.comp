#version 450
// A strided copy. Without axes the shapes are equal, and only the layout changes.

#include "common.glsl"
#include "x_to_y.glsl"

CHOICE(10, AXES);
PARAMETER(11, offset);

// Axis 0 is the innermost.
#define AXIS(n) PARAMETER(20 + n, extent_##n); PARAMETER(30 + n, stride_##n)
AXIS(0); AXIS(1); AXIS(2); AXIS(3); AXIS(4); AXIS(5); AXIS(6); AXIS(7);

float source_of(int index) {
    int extents[8] = {extent_0, extent_1, extent_2, extent_3, extent_4, extent_5, extent_6, extent_7};
    int strides[8] = {stride_0, stride_1, stride_2, stride_3, stride_4, stride_5, stride_6, stride_7};
    int source = offset;
    [[unroll]] for (int axis = 0; axis < AXES; axis++) {
        source += (axis == AXES - 1 ? index : modulo(index, extents[axis])) * strides[axis];
        index = quotient(index, extents[axis]);
    }
    return x_load_flat(source);
}

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    vec4 values;
    if (AXES == 0) {
        values = x_load4(quad, position);
    } else {
        ivec4 at = min(4 * quad + LANES, y_outer - 1) * y_inner + position;
        [[unroll]] for (int lane = 0; lane < 4; lane++) values[lane] = source_of(at[lane]);
    }
    y_store4(quad, position, values);
}
