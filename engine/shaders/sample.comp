#version 450
// Reads x at computed positions.

#include "common.glsl"
#include "x_to_y.glsl"

#define TENSOR positions
#define BINDING 2
#include "tensor.glsl"

const int CONSTANT = 0, EDGE = 1, REFLECT = 2;

CHOICE(10, TAPS); // 1: nearest, 2: linear, 4: cubic
CHOICE(11, BORDER);
FLAG(12, ALIGN_CORNERS);
PARAMETER(13, x_height);
PARAMETER(14, x_width);

vec4 tap_weights(float t) {
    if (TAPS == 1) return vec4(1, 0, 0, 0);
    if (TAPS == 2) return vec4(1.0 - t, t, 0, 0);
    const float A = -0.75;
    vec2 near = vec2(t, 1.0 - t), far = near + 1.0;
    near = ((A + 2.0) * near - (A + 3.0)) * near * near + 1.0;
    far = ((A * far - 5.0 * A) * far + 8.0 * A) * far - 4.0 * A;
    return vec4(far.x, near, far.y);
}

ivec2 fold(ivec2 cell, ivec2 last) {
    if (BORDER == REFLECT) {
        int gap = ALIGN_CORNERS ? 0 : 1;
        cell = max(cell, -gap - cell);
        cell = min(cell, 2 * last + gap - cell);
    }
    return clamp(cell, ivec2(0), last);
}

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    vec2 point = positions_load4(0, position).xy, whole = floor(TAPS == 1 ? point + 0.5 : point);
    vec4 column_weights = tap_weights(point.x - whole.x), row_weights = tap_weights(point.y - whole.y);
    ivec2 first = ivec2(clamp(whole, -1e9, 1e9)) - TAPS / 4;

    vec4 total = vec4(0);
    [[unroll]] for (int i = 0; i < TAPS; i++) {
        [[unroll]] for (int j = 0; j < TAPS; j++) {
            ivec2 cell = first + ivec2(j, i), source = fold(cell, ivec2(x_width, x_height) - 1);
            vec4 values = x_load4(quad, source.y * x_width + source.x);
            if (BORDER != CONSTANT || cell == source) total += row_weights[i] * column_weights[j] * values;
        }
    }
    y_store4(quad, position, total);
}
