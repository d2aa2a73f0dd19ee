// The geometry of a sliding window. Cells are (column, row).

PARAMETER(50, x_height);
PARAMETER(51, x_width);
PARAMETER(52, y_height);
PARAMETER(53, y_width);
PARAMETER(54, pad_top);
PARAMETER(55, pad_left);
PARAMETER(56, kernel_height);
PARAMETER(57, kernel_width);
PARAMETER(58, stride_down);
PARAMETER(59, stride_across);
PARAMETER(60, dilation_down);
PARAMETER(61, dilation_across);
FLOAT_PARAMETER(62, pad_value);

ivec2 cell_at(int position, int width) { return ivec2(modulo(position, width), quotient(position, width)); }
ivec2 window_origin(ivec2 cell) { return cell * ivec2(stride_across, stride_down) - ivec2(pad_left, pad_top); }
ivec2 tap_offset(int tap) { return cell_at(tap, kernel_width) * ivec2(dilation_across, dilation_down); }
bool in_input(ivec2 cell) { return all(lessThan(uvec2(cell), uvec2(x_width, x_height))); }
int input_position(ivec2 cell) { return cell.y * x_width + cell.x; }
bool in_output(ivec2 cell) { return all(lessThan(cell, ivec2(y_width, y_height))); }
int output_position(ivec2 cell) { return cell.y * y_width + cell.x; }

// For a deconvolution: the input cell that `tap` adds to an output cell, or one outside the input if there is none.
ivec2 contributor(ivec2 cell, int tap) {
    ivec2 spread = cell + ivec2(pad_left, pad_top) - tap_offset(tap), stride = ivec2(stride_across, stride_down);
    ivec2 source = ivec2(uvec2(max(spread, 0)) / uvec2(stride));
    return source * stride == spread ? source : ivec2(-1);
}
