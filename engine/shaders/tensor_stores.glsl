// The writing half of tensor.glsl. A packed image can only be written by whole quads.

void OWN(write_quad)(int index, vec4 values) {
#ifdef IS_IMAGE
    imageStore(OWN(image), OWN(texel)(index), encode(OWN(ELEMENT), values));
#else
    uvec4 bits = encode(OWN(ELEMENT), values);
    if (OWN(ELEMENT) == FLOAT32 || OWN(ELEMENT) == INT32) OWN(words4).at[index] = bits;
    else if (OWN(ELEMENT) == INT8) OWN(words).at[index] = bits.x;
#ifdef HAS_16_BIT_STORAGE
    else if (OWN(ELEMENT) == FLOAT16) OWN(halves4).at[index] = f16vec4(round_to_half(values));
#endif
    else OWN(words2).at[index] = bits.xy;
#endif
}

void OWN(write_value)(int index, float value) {
#ifdef IS_IMAGE
    OWN(write_quad)(index, vec4(value, 0, 0, 0));
#else
    uint bits = encode(OWN(ELEMENT), vec4(value, 0, 0, 0)).x;
    if (OWN(ELEMENT) == FLOAT32 || OWN(ELEMENT) == INT32) OWN(words).at[index] = bits;
#ifdef HAS_16_BIT_STORAGE
    else if (OWN(ELEMENT) == FLOAT16) OWN(halves).at[index] = float16_t(round_to_half(vec4(value)).x);
    else if (OWN(ELEMENT) == BFLOAT16) OWN(shorts).at[index] = uint16_t(bits);
#endif
    else { // other threads own the rest of the word
        int width = 8 * bytes_of(OWN(ELEMENT)), word = quotient(index, 32 / width);
        int shift = modulo(index, 32 / width) * width;
        atomicAnd(OWN(words).at[word], ~((0xFFFFFFFFu >> (32 - width)) << shift));
        atomicOr(OWN(words).at[word], bits << shift);
    }
#endif
}

void OWN(store4)(int quad, int position, vec4 values) {
    if (OWN(PACK) > 1) {
        OWN(write_quad)(OWN(quad_index)(quad, position), values);
    } else {
        [[unroll]] for (int lane = 0; lane < 4; lane++) {
            int entry = 4 * quad + lane;
            if (!OWN(RAGGED) || entry < OWN(outer)) OWN(write_value)(entry * OWN(inner) + position, values[lane]);
        }
    }
}

#ifndef IS_IMAGE
// Both quads of a pack of eight 16-bit values, in one store.
void OWN(store8)(int pack, int position, vec4 lower, vec4 upper) {
    uvec4 bits = uvec4(encode(OWN(ELEMENT), lower).xy, encode(OWN(ELEMENT), upper).xy);
    OWN(words4).at[OWN(pack_index)(pack, position)] = bits;
}
#endif

void OWN(store_run)(int first, int count, vec4 values) {
    if (OWN(RUN) >= 4) {
        OWN(write_quad)(first >> 2, values);
    } else {
        [[unroll]] for (int lane = 0; lane < 4; lane++) {
            int index = first + lane;
            if (OWN(PACK) > 1) index = OWN(value_index)(quotient(index, OWN(inner)), modulo(index, OWN(inner)));
            if (lane < count) OWN(write_value)(index, values[lane]);
        }
    }
}

// Gives each thread one quad at one of `positions`, in the order of memory. False for a thread that has none.
bool OWN(assign)(int positions, out int quad, out int position) {
    int index = thread_index(), together = OWN(PACK) == 8 ? 2 : 1, cell = quotient(index, together);
    quad = quotient(cell, positions) * together + modulo(index, together);
    position = modulo(cell, positions);
    return quad < OWN(quads)();
}
