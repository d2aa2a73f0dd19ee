// What follows a sum of products: `Epilogue` in primitives.py. z is the residual.
// The table has a quad of biases for each quad of channels; for integers, each is followed by a quad of scales.

#include "functions.glsl"

#define TENSOR z
#define BINDING 2
#include "tensor.glsl"

FLAG(70, HAS_TABLE);
FLAG(71, HAS_RESIDUAL);
FLAG(72, Y_IS_ROWS); // whether the channels are the last axis of y, and not the first
PARAMETER(73, row_length);
FLOAT_PARAMETER(74, scale);
FUNCTION(75, activation, ACTIVATION_CASES)
FUNCTION(78, after, ACTIVATION_CASES)

#ifdef INTEGER
const int TABLE_COLUMNS = 2;
#else
const int TABLE_COLUMNS = 1;
#endif

// These two are loaded apart from `finish`, so that a kernel can ask for them before it has the sum.
vec4 load_bias(int quad) {
    if (HAS_TABLE) return table_quads.at[quad * TABLE_COLUMNS];
    return vec4(0);
}

vec4 load_residual(int quad, int position) {
    if (!HAS_RESIDUAL) return vec4(0);
    if (Y_IS_ROWS) return z_load_run(position * row_length + 4 * quad, 1, row_length - 4 * quad);
    return z_load4(quad, position);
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
    vec4 result = activation(values);
    if (HAS_RESIDUAL) result += residual;
    result = after(result) * scale;
    if (y_ELEMENT == INT8) result = quantize(result);
    if (Y_IS_ROWS) y_store_run(position * row_length + 4 * quad, row_length - 4 * quad, result);
    else y_store4(quad, position, result);
}

// Adds to four channels' sums the products of four values with each channel's four weights.
real4 multiply_add(real4 sums, real4 weights[4], real4 values) {
    [[unroll]] for (int k = 0; k < 4; k++)
        sums += real4(weights[0][k], weights[1][k], weights[2][k], weights[3][k]) * values[k];
    return sums;
}
