#version 450
// The maximum or the average of a window, one quad a thread.

#include "common.glsl"
#include "x_to_y.glsl"
#include "window.glsl"

FLAG(10, AVERAGE);
FLAG(11, ADAPTIVE);
FLAG(12, UNROLLED); // a small window has all its loads in flight at once
FLOAT_PARAMETER(13, lowest);
PARAMETER(14, counted_top);
PARAMETER(15, counted_bottom);
PARAMETER(16, counted_left);
PARAMETER(17, counted_right);

vec4 combine(vec4 a, vec4 b) { return AVERAGE ? a + b : max(a, b); }
int area(ivec2 low, ivec2 high) { return max(high.x - low.x, 0) * max(high.y - low.y, 0); }

void main() {
    int quad, position;
    if (!y_assign(y_inner, quad, position)) return;
    ivec2 cell = cell_at(position, y_width), extent = ivec2(x_width, x_height), cells = ivec2(y_width, y_height);
    ivec2 origin = window_origin(cell), low = origin, high = origin + ivec2(kernel_width, kernel_height);
    if (ADAPTIVE) {
        low = cell * extent / cells;
        high = ((cell + 1) * extent + cells - 1) / cells;
    } else if (AVERAGE) {
        low = max(low, ivec2(counted_left, counted_top));
        high = min(high, ivec2(counted_right, counted_bottom));
    }
    int counted = area(low, high);
    low = max(low, 0);
    high = min(high, extent);

    vec4 neutral = vec4(AVERAGE ? 0.0 : -INFINITY), total = neutral;
    if (UNROLLED) {
        [[unroll]] for (int tap = 0; tap < kernel_height * kernel_width; tap++) {
            ivec2 source = origin + cell_at(tap, kernel_width);
            bool inside = all(bvec4(greaterThanEqual(source, low), lessThan(source, high)));
            vec4 values = x_load4(quad, inside ? input_position(source) : 0);
            total = combine(total, inside ? values : neutral);
        }
    } else {
        for (int row = low.y; row < high.y; row++)
            for (int column = low.x; column < high.x; column++)
                total = combine(total, x_load4(quad, input_position(ivec2(column, row))));
    }
    if (AVERAGE) total /= float(counted);
    else if (area(low, high) == 0) total = vec4(lowest);
    y_store4(quad, position, total);
}
