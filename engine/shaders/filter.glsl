// A depthwise convolution of x, computed a grain at a time as a product asks for it.
// v is [channels, taps + 1]: the weights, and then the bias.

#define TENSOR v
#define BINDING 4
#define ALWAYS_BUFFER
#include "tensor.glsl"

CHOICE(42, FILTER_TAPS);
CHOICE(43, CHUNK); // divides the taps
FUNCTION(90, filter_activation, ACTIVATION_CASES)
FLOAT_PARAMETER(93, filter_scale);
FLOAT_PARAMETER(94, filter_shift);

vec4 finish_filter(real4 sum, real4 bias) {
    return filter_activation(vec4(sum) + vec4(bias)) * filter_scale + filter_shift;
}

// One grain of channels, for the window that starts at `origin`. The loads of CHUNK taps are in flight together.
grain filtered(ivec2 origin, int index) {
    real4 lower = real4(0), upper = real4(0);
    grain bias = v_load_grain(index, FILTER_TAPS);
    [[unroll]] for (int first = 0; first < FILTER_TAPS; first += CHUNK) {
        grain values[CHUNK], weights[CHUNK];
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            ivec2 cell = origin + tap_offset(first + i);
            values[i] = grain_of(pad_value);
            if (in_input(cell)) values[i] = x_load_grain(index, input_position(cell));
            weights[i] = v_load_grain(index, first + i);
        }
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            lower += quad_of_halves(values[i].xy) * quad_of_halves(weights[i].xy);
            upper += quad_of_halves(values[i].zw) * quad_of_halves(weights[i].zw);
        }
    }
    return to_grain(finish_filter(lower, quad_of_halves(bias.xy)), finish_filter(upper, quad_of_halves(bias.zw)));
}
