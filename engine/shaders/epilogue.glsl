// What follows a sum of products: `Epilogue` in primitives.py. z is the residual.
// The table has a quad of biases for each quad of channels; for integers, each is followed by a quad of scales.

#include "functions.glsl"
#include "phases.glsl"

#define TENSOR z
#define BINDING 2
#include "tensor.glsl"

FLAG(70, HAS_TABLE);
FLAG(71, HAS_RESIDUAL);
FLAG(72, Y_IS_ROWS); // whether the channels are the last axis of y, and not the first
FLAG(95, PAIRS);
FLAG(96, SUMS_BY_QUADS); // as ncnn's convolutions do, which in half rounds less
PARAMETER(73, row_length);
FLOAT_PARAMETER(74, scale);
FLOAT_PARAMETER(81, shift);
FUNCTION(75, activation, ACTIVATION_CASES)
FUNCTION(78, after, ACTIVATION_CASES)

#ifdef INTEGER
const int TABLE_COLUMNS = 2;
#else
const int TABLE_COLUMNS = 1;
#endif

// These two are loaded apart from `finish`, so that a kernel can ask for them before it has the sum.
vec4 load_bias(int quad) {
    if (HAS_TABLE) return table_quads.at[quad_in_y(quad) * TABLE_COLUMNS];
    return vec4(0);
}

vec4 load_residual(int quad, int position) {
    vec4 values = vec4(0);
    if (HAS_RESIDUAL && move_to_y(quad, position)) {
        if (Y_IS_ROWS) values = z_load_run(position * row_length + 4 * quad, 1, row_length - 4 * quad);
        else values = z_load4(quad, position);
    }
    return values;
}

// All that follows the bias.
vec4 finished(vec4 values, vec4 residual) {
    vec4 result = activation(values);
    if (HAS_RESIDUAL) result += residual;
    result = after(result) * scale;
    return shift != 0.0 ? result + shift : result;
}

void finish(int quad, int position, real4 sum, vec4 bias, vec4 residual) {
#ifdef INTEGER
    if (!HAS_TABLE) { // a partial sum keeps its bits
        y_store4(quad, position, intBitsToFloat(sum));
        return;
    }
    precise vec4 values = vec4(sum) * table_quads.at[quad * TABLE_COLUMNS + 1] + bias;
#else
    vec4 values = vec4(sum) + bias;
#endif
    vec4 result = finished(values, residual);
    if (y_ELEMENT == INT8) result = quantize(result);
    if (Y_IS_ROWS) y_store_run(position * row_length + 4 * quad, row_length - 4 * quad, result);
    else if (move_to_y(quad, position)) y_store4(quad, position, result);
}

// A thread finishes a share of sums at a time: one quad, or with PAIRS both of a pack of eight 16-bit values, which
// halves its stores and its work on indices.
const int SHARE_QUADS = PAIRS ? 2 : 1;
struct Addends {
    mat2x4 biases, residuals;
};

Addends load_addends(int quad, int position) {
    Addends addends = Addends(mat2x4(load_bias(quad), vec4(0)), mat2x4(0));
    if (PAIRS) {
        addends.biases[1] = load_bias(PHASED ? quad + 1 : min(quad + 1, y_quads() - 1));
        if (HAS_RESIDUAL && move_to_y(quad, position)) addends.residuals = z_load8(quad >> 1, position);
    } else {
        addends.residuals[0] = load_residual(quad, position);
    }
    return addends;
}

void finish_share(int quad, int position, real4 lower, real4 upper, Addends addends) {
    if (!PAIRS) finish(quad, position, lower, addends.biases[0], addends.residuals[0]);
#ifndef WRITES_IMAGE
    if (PAIRS && move_to_y(quad, position))
        y_store8(quad >> 1, position, finished(vec4(lower) + addends.biases[0], addends.residuals[0]),
                 finished(vec4(upper) + addends.biases[1], addends.residuals[1]));
#endif
}

// Adds to four channels' sums the products of four values with each channel's four weights.
real4 multiply_add(real4 sums, real4 weights[4], real4 values) {
    real4 total = SUMS_BY_QUADS ? real4(0) : sums;
    [[unroll]] for (int k = 0; k < 4; k++)
        total += real4(weights[0][k], weights[1][k], weights[2][k], weights[3][k]) * values[k];
    return SUMS_BY_QUADS ? sums + total : total;
}
