// Stored elements to values and back, four at a time, using nothing but 32-bit words.

const int FLOAT32 = 0, FLOAT16 = 1, BFLOAT16 = 2, INT8 = 3, INT32 = 4;

FLAG(1, PACKING_TRUNCATES);

int bytes_of(int element) { return element == INT8 ? 1 : element == FLOAT16 || element == BFLOAT16 ? 2 : 4; }

// To the nearest value, ties to even, whose lowest `dropped` bits are zero.
vec4 round_mantissa(vec4 values, uint dropped) {
    uvec4 bits = floatBitsToUint(values);
    uint unit = 1u << dropped;
    uvec4 rounded = (bits + (unit / 2u - 1u) + ((bits >> dropped) & 1u)) & ~(unit - 1u);
    return uintBitsToFloat(mix(rounded, uvec4(0x7FC00000u), greaterThan(bits & 0x7FFFFFFFu, uvec4(0x7F800000u))));
}

// Values that any conversion to half leaves as they are, on a driver whose own may round towards zero.
vec4 round_to_half(vec4 values) {
    if (!PACKING_TRUNCATES) return values;
    vec4 rounded = round_mantissa(values, 13u);
    vec4 infinite = uintBitsToFloat((floatBitsToUint(values) & 0x80000000u) | 0x7F800000u);
    return mix(rounded, infinite, greaterThan(abs(rounded), vec4(65504.0)));
}

// Halves away from zero, within ±127. The addend is the float below ½, so that nothing less rounds up.
vec4 quantize(vec4 values) { return clamp(trunc(values + sign(values) * 0.49999997), -127.0, 127.0); }

vec4 decode(int element, uvec4 bits) {
    if (element == FLOAT16) return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
    if (element == BFLOAT16) return uintBitsToFloat((bits.xxyy << uvec4(16, 0, 16, 0)) & 0xFFFF0000u);
    if (element == INT8) return vec4(ivec4(bits.xxxx << uvec4(24, 16, 8, 0)) >> 24);
    if (element == INT32) return vec4(ivec4(bits));
    return uintBitsToFloat(bits);
}

uvec4 encode(int element, vec4 values) {
    if (element == FLOAT16) {
        uvec4 special = uvec4(0);
        if (PACKING_TRUNCATES) { // infinities and NaNs get their bits here, and pass through the driver as zeros
            uvec4 bits = floatBitsToUint(round_to_half(values));
            bvec4 finite = lessThan(bits & 0x7FFFFFFFu, uvec4(0x7F800000u));
            special = mix(((bits >> 16) & 0x8000u) | ((bits >> 13) & 0x7FFFu), special, finite);
            values = uintBitsToFloat(mix(uvec4(0), bits, finite));
        }
        return uvec4(uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw)) | special.xz | special.yw << 16, 0, 0);
    }
    if (element == BFLOAT16) {
        uvec4 bits = floatBitsToUint(round_mantissa(values, 16u));
        return uvec4(bits.xz >> 16 | bits.yw, 0, 0);
    }
    if (element == INT8) {
        uvec4 bytes = (uvec4(ivec4(values)) & 0xFFu) << uvec4(0, 8, 16, 24);
        return uvec4(bytes.x | bytes.y | bytes.z | bytes.w, 0, 0, 0);
    }
    return element == INT32 ? uvec4(ivec4(values)) : floatBitsToUint(values);
}
