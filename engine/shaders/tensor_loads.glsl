// The reading half of tensor.glsl.

vec4 OWN(read_quad)(int index) {
#ifdef IS_IMAGE
    return decode(OWN(ELEMENT), texelFetch(OWN(texture), OWN(texel)(index), 0));
#else
#ifdef HAS_16_BIT_STORAGE
    if (OWN(ELEMENT) == FLOAT16) return vec4(OWN(halves4).at[index]);
#endif
    if (OWN(ELEMENT) == FLOAT32) return uintBitsToFloat(OWN(words4).at[index]);
    uvec4 bits;
    if (OWN(ELEMENT) == INT32) bits = OWN(words4).at[index];
    else if (OWN(ELEMENT) == INT8) bits = uvec4(OWN(words).at[index]);
    else bits = OWN(words2).at[index].xyxy;
    return decode(OWN(ELEMENT), bits);
#endif
}

float OWN(read_value)(int index) {
#ifdef IS_IMAGE
    return OWN(read_quad)(OWN(PACK) == 1 ? index : index >> 2)[OWN(PACK) == 1 ? 0 : index & 3];
#else
#ifdef HAS_16_BIT_STORAGE
    if (OWN(ELEMENT) == FLOAT16) return float(OWN(halves).at[index]);
#endif
    if (OWN(ELEMENT) == FLOAT32) return uintBitsToFloat(OWN(words).at[index]);
    int bytes = bytes_of(OWN(ELEMENT));
    uint word = OWN(words).at[quotient(index, 4 / bytes)];
    return decode(OWN(ELEMENT), uvec4(word >> (modulo(index, 4 / bytes) * bytes * 8))).x;
#endif
}

float OWN(load)(int entry, int position) { return OWN(read_value)(OWN(value_index)(entry, position)); }

float OWN(load_flat)(int index) {
    if (OWN(PACK) > 1 || OWN(REMAPPED))
        index = OWN(value_index)(quotient(index, OWN(inner)), modulo(index, OWN(inner)));
    return OWN(read_value)(index);
}

vec4 OWN(load4)(int quad, int position) {
    ivec4 entries = 4 * quad + LANES;
    vec4 values;
    if (OWN(PACK) == 1) {
        ivec4 at = OWN(RAGGED) ? min(entries, OWN(outer) - 1) : entries;
        [[unroll]] for (int lane = 0; lane < 4; lane++)
            values[lane] = OWN(read_value)(OWN(pack_index)(at[lane], position));
    } else {
        values = OWN(read_quad)(OWN(quad_index)(quad, position));
    }
    return OWN(RAGGED) ? mix(vec4(0), values, lessThan(entries, ivec4(OWN(outer)))) : values;
}

// Two neighbouring quads, in one load where they lie together.
mat2x4 OWN(load8)(int pack, int position) {
#ifndef IS_IMAGE
    if (OWN(PACK) == 8 && !OWN(RAGGED) && bytes_of(OWN(ELEMENT)) == 2) {
        uvec4 bits = OWN(words4).at[OWN(pack_index)(pack, position)];
        return mat2x4(decode(OWN(ELEMENT), bits.xyxy), decode(OWN(ELEMENT), bits.zwzw));
    }
#endif
    vec4 upper = vec4(0);
    if (2 * pack + 1 < OWN(quads)()) upper = OWN(load4)(2 * pack + 1, position);
    return mat2x4(OWN(load4)(2 * pack, position), upper);
}

// Up to four values, `step` apart in row-major order. `count` is at least 1.
vec4 OWN(load_run)(int first, int step, int count) {
    if (OWN(RUN) >= 4 && step == 1) return OWN(read_quad)(first >> 2);
    vec4 values;
    [[unroll]] for (int lane = 0; lane < 4; lane++) values[lane] = OWN(load_flat)(first + min(lane, count - 1) * step);
    return mix(vec4(0), values, lessThan(LANES, ivec4(count)));
}

// A grain is what matrix products move at once: a quad, or for cooperative matrices eight values as they are stored.
#if defined(COOPERATIVE)
grain OWN(load_grain)(int index, int position) {
#ifndef IS_IMAGE
    if (OWN(PACK) == 8 && !OWN(RAGGED)) return OWN(GRAIN_VIEW).at[OWN(pack_index)(index, position)];
#endif
    mat2x4 quads = OWN(load8)(index, position);
    return to_grain(quads[0], quads[1]);
}

grain OWN(load_grain_run)(int first, int step, int count) {
#ifndef IS_IMAGE
    if (OWN(RUN) == 8 && step == 1) return OWN(GRAIN_VIEW).at[first >> 3];
#endif
    vec4 upper = vec4(0);
    if (count > 4) upper = OWN(load_run)(first + 4 * step, step, count - 4);
    return to_grain(OWN(load_run)(first, step, count), upper);
}
#else
real4 OWN(load_grain)(int index, int position) { return real4(OWN(load4)(index, position)); }
real4 OWN(load_grain_run)(int first, int step, int count) { return real4(OWN(load_run)(first, step, count)); }
#endif
