#version 450
// Adds up partial sums, w [parts · channels, positions], and finishes them. The parts come from a product that was
// split along k, or are the taps of a deconvolution (col2im).

#include "common.glsl"

#define TENSOR y
#define BINDING 0
#include "tensor.glsl"

#include "weights.glsl"
#include "window.glsl"
#include "epilogue.glsl"

FLAG(10, COL2IM);
PARAMETER(11, parts);
PARAMETER(12, part_quads);
PARAMETER(13, positions);

real4 partial_sum(int part, int quad, int position) {
#ifdef INTEGER
    return floatBitsToInt(w_load4(part * part_quads + quad, position));
#else
    return w_load_grain(part * part_quads + quad, position);
#endif
}

void main() {
    int quad = quotient(thread_index(), positions), position = modulo(thread_index(), positions);
    if (quad >= part_quads) return;
    vec4 bias = load_bias(quad), residual = load_residual(quad, position);
    real4 sum = real4(0);
    if (COL2IM) {
        for (int tap = 0; tap < parts; tap++) {
            ivec2 source = contributor(cell_at(position, y_width), tap);
            if (in_input(source)) sum += partial_sum(tap, quad, input_position(source));
        }
    } else {
        [[unroll]] for (int part = 0; part < parts; part++) sum += partial_sum(part, quad, position);
    }
    finish(quad, position, sum, bias, residual);
}
