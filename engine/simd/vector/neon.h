// The vector operations that NEON has instructions for. Included by vector.h.
#pragma once

#include <arm_neon.h>

namespace simd {

ALWAYS_INLINE Ints load_pairs(const int8_t* from) { return Ints(vmovl_s8(vld1_s8(from))); }

ALWAYS_INLINE Ints dot_pairs(Ints sum, Ints a, Ints b) {
  const int32x4_t low = vmlal_s16(int32x4_t(sum), vmovn_s32(int32x4_t(a)), vmovn_s32(int32x4_t(b)));
  return Ints(vmlal_s16(low, vshrn_n_s32(int32x4_t(a), 16), vshrn_n_s32(int32x4_t(b), 16)));
}

#ifdef __aarch64__
ALWAYS_INLINE Vec at_least(Vec x, Vec low) { return vmaxq_f32(x, low); }
ALWAYS_INLINE Vec at_most(Vec x, Vec high) { return vminq_f32(x, high); }
ALWAYS_INLINE Vec square_root(Vec x) { return vsqrtq_f32(x); }
ALWAYS_INLINE Vec round_even(Vec x) { return vrndnq_f32(x); }
ALWAYS_INLINE bool any(Ints mask) { return vmaxvq_u32(uint32x4_t(mask)) != 0; }
ALWAYS_INLINE Vec load(const Half* from) { return vcvt_f32_f16(load_as<float16x4_t>(from)); }
ALWAYS_INLINE void store(Half* to, Vec x) { store_as(to, vcvt_f16_f32(x)); }

ALWAYS_INLINE Vec permute(Vec x, Ints lanes) {
  return Vec(vqtbl1q_u8(uint8x16_t(x), uint8x16_t(lanes * 0x04040404 + 0x03020100)));
}
#endif

#ifdef __ARM_FEATURE_DOTPROD
#define LAYERSCOPE_DOT_BYTES
// Adds the products of each lane's four signed bytes.
ALWAYS_INLINE Ints dot_bytes(Ints sum, Ints x, Ints weights) {
  return Ints(vdotq_s32(int32x4_t(sum), int8x16_t(x), int8x16_t(weights)));
}
#endif

#ifdef __ARM_FEATURE_FP16_VECTOR_ARITHMETIC
#define LAYERSCOPE_NATIVE_HALVES
using Halves = float16x8_t;
ALWAYS_INLINE Halves to_halves(Vec first, Vec second) { return vcvt_high_f16_f32(vcvt_f16_f32(first), second); }
ALWAYS_INLINE Vec to_floats(Halves x, int part) { return part ? vcvt_high_f32_f16(x) : vcvt_f32_f16(vget_low_f16(x)); }
ALWAYS_INLINE Halves load_halves(const Half* first, const Half* second) {
  return vcombine_f16(load_as<float16x4_t>(first), load_as<float16x4_t>(second));
}
ALWAYS_INLINE Halves splat_half(const void* from) {
#ifdef __clang__
  return vdupq_n_f16(load_as<float16_t>(from));
#else  // GCC follows each load with a move, which takes the turn of a product
  Halves all;
  asm("ld1r {%0.8h}, %1" : "=w"(all) : "Q"(*static_cast<const uint16_t*>(from)));
  return all;
#endif
}
ALWAYS_INLINE Halves add_half_product(Halves sum, Halves a, Halves b) { return vfmaq_f16(sum, a, b); }
#endif

}  // namespace simd
