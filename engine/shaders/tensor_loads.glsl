// The reading half of tensor.glsl.

vec4 OWN(read_quad)(int index) {
#ifdef IS_IMAGE
    return decode(OWN(ELEMENT), texelFetch(OWN(texture), OWN(texel)(index), 0));
#else
#ifdef HAS_16_BIT_STORAGE
    if (OWN(ELEMENT) == FLOAT16) return vec4(OWN(halves4).at[index]);
#endif
    if (OWN(ELEMENT) == FLOAT32) return uintBitsToFloat(OWN(words4).at[index]);
    if (OWN(ELEMENT) == INT32) return decode(INT32, OWN(words4).at[index]);
    if (OWN(ELEMENT) == INT8) return decode(INT8, uvec4(OWN(words).at[index]));
    return decode(OWN(ELEMENT), OWN(words2).at[index].xyxy);
#endif
}

float OWN(read_value)(int index) {
#ifdef IS_IMAGE
    if (OWN(PACK) == 1) return OWN(read_quad)(index).x;
    return OWN(read_quad)(index >> 2)[index & 3];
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
    if (OWN(PACK) == 1) return OWN(read_value)(index);
    return OWN(load)(quotient(index, OWN(inner)), modulo(index, OWN(inner)));
}

vec4 OWN(load4)(int quad, int position) {
    ivec4 entries = 4 * quad + LANES;
    vec4 values;
    if (OWN(PACK) == 1) {
        ivec4 at = (OWN(RAGGED) ? min(entries, OWN(outer) - 1) : entries) * OWN(inner) + position;
        values = vec4(OWN(read_value)(at.x), OWN(read_value)(at.y), OWN(read_value)(at.z), OWN(read_value)(at.w));
    } else {
        values = OWN(read_quad)(OWN(quad_index)(quad, position));
    }
    return OWN(RAGGED) ? mix(vec4(0), values, lessThan(entries, ivec4(OWN(outer)))) : values;
}

// Up to four values, `step` apart in row-major order. `count` is at least 1.
vec4 OWN(load_run)(int first, int step, int count) {
    if (OWN(RUN) >= 4 && step == 1) return OWN(read_quad)(first >> 2);
    ivec4 at = first + min(LANES, count - 1) * step;
    vec4 values = vec4(OWN(load_flat)(at.x), OWN(load_flat)(at.y), OWN(load_flat)(at.z), OWN(load_flat)(at.w));
    return mix(vec4(0), values, lessThan(LANES, ivec4(count)));
}

// A grain is what matrix products move at once: a quad, or for cooperative matrices eight values as they are stored.
#if defined(COOPERATIVE)
grain OWN(load_grain)(int index, int position) {
#ifndef IS_IMAGE
    if (OWN(PACK) == 8 && !OWN(RAGGED)) return OWN(GRAIN_VIEW).at[index * OWN(inner) + position];
#endif
    vec4 upper = vec4(0);
    if (2 * index + 1 < OWN(quads)()) upper = OWN(load4)(2 * index + 1, position);
    return to_grain(OWN(load4)(2 * index, position), upper);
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
