// The part of tensor.glsl by which a REMAPPED feature map is read from the memory of another: `Remap` in merged.py.

CHOICE(200 + 10 * BINDING, OWN(WIDTH));
CHOICE(201 + 10 * BINDING, OWN(SOURCE_HEIGHT));
CHOICE(202 + 10 * BINDING, OWN(SOURCE_WIDTH));
CHOICE(203 + 10 * BINDING, OWN(OFFSET_DOWN));
CHOICE(204 + 10 * BINDING, OWN(OFFSET_ACROSS));
CHOICE(205 + 10 * BINDING, OWN(REPEATS_DOWN));
CHOICE(206 + 10 * BINDING, OWN(REPEATS_ACROSS));
FLAG(207 + 10 * BINDING, OWN(REFLECTS));

int OWN(pack_index)(int pack, int position) {
    if (!OWN(REMAPPED)) return pack * OWN(inner) + position;
    int row = quotient(position, OWN(WIDTH)) + OWN(OFFSET_DOWN);
    int column = modulo(position, OWN(WIDTH)) + OWN(OFFSET_ACROSS);
    row = quotient(fold(row, OWN(SOURCE_HEIGHT) * OWN(REPEATS_DOWN), OWN(REFLECTS)), OWN(REPEATS_DOWN));
    column = quotient(fold(column, OWN(SOURCE_WIDTH) * OWN(REPEATS_ACROSS), OWN(REFLECTS)), OWN(REPEATS_ACROSS));
    return pack * OWN(SOURCE_HEIGHT) * OWN(SOURCE_WIDTH) + (row * OWN(SOURCE_WIDTH) + column);
}
