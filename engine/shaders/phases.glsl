// Where a sum belongs in y. With PHASED, each cell of the sums holds PHASES_DOWN × PHASES_ACROSS cells of y, as
// further channels: see deconvolution.py. Its quads go by the packs of y, then down, then across, then through the pack.

FLAG(82, PHASED);
CHOICE(83, PHASES_DOWN);
CHOICE(84, PHASES_ACROSS);
PARAMETER(85, sums_width);
PARAMETER(86, phased_height); // of y
PARAMETER(87, phased_width);
PARAMETER(88, trim_top);
PARAMETER(89, trim_left);

const int PACK_QUADS = y_PACK == 8 ? 2 : 1;
// How many neighbouring quads of sums are neighbours in the memory of y too. Neighbouring threads should store them.
const int NEIGHBOURS = PACK_QUADS * (2 - PHASES_ACROSS % 2);

int quad_in_y(int quad) {
    if (!PHASED) return quad;
    return min(quotient(quad, PACK_QUADS * PHASES_DOWN * PHASES_ACROSS) * PACK_QUADS + modulo(quad, PACK_QUADS),
               y_quads() - 1);
}

// From a place among the sums to its place in y. False if it has none.
bool move_to_y(inout int quad, inout int position) {
    if (!PHASED) return true;
    int phase = quotient(quad, PACK_QUADS), rest = quotient(phase, PHASES_ACROSS);
    int row = quotient(position, sums_width) * PHASES_DOWN + modulo(rest, PHASES_DOWN) - trim_top;
    int column = modulo(position, sums_width) * PHASES_ACROSS + modulo(phase, PHASES_ACROSS) - trim_left;
    quad = quotient(rest, PHASES_DOWN) * PACK_QUADS + modulo(quad, PACK_QUADS);
    position = row * phased_width + column;
    return quad < y_quads() && within(row, phased_height) && within(column, phased_width);
}
