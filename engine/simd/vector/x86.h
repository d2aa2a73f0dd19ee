// The vector operations that SSE2, AVX, AVX2 and AVX-512 have instructions for. Included by vector.h.
#pragma once

#ifdef __AVX__
#include <immintrin.h>
#else
#include <emmintrin.h>
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
#define LAYERSCOPE_DOT_BYTES
#endif

#ifdef __AVX512BF16__
#define LAYERSCOPE_DOT_BRAINS
#endif

namespace simd {

#if defined(__AVX512F__)

ALWAYS_INLINE Vec at_least(Vec x, Vec low) { return _mm512_max_ps(low, x); }
ALWAYS_INLINE Vec at_most(Vec x, Vec high) { return _mm512_min_ps(high, x); }
ALWAYS_INLINE Vec square_root(Vec x) { return _mm512_sqrt_ps(x); }
ALWAYS_INLINE Vec round_even(Vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC); }
ALWAYS_INLINE Vec permute(Vec x, Ints lanes) { return _mm512_permutexvar_ps(__m512i(lanes), x); }
ALWAYS_INLINE bool any(Ints mask) { return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)) != 0; }
ALWAYS_INLINE Bits load_shorts(const void* from) { return Bits(_mm512_cvtepu16_epi32(load_as<__m256i>(from))); }
ALWAYS_INLINE void store_shorts(void* to, Bits low) { store_as(to, _mm512_cvtepi32_epi16(__m512i(low))); }
ALWAYS_INLINE Ints load_bytes(const int8_t* from) { return Ints(_mm512_cvtepi8_epi32(load_as<__m128i>(from))); }
ALWAYS_INLINE void store_bytes(int8_t* to, Ints x) { store_as(to, _mm512_cvtepi32_epi8(__m512i(x))); }
ALWAYS_INLINE Vec load(const Half* from) { return _mm512_cvtph_ps(load_as<__m256i>(from)); }
ALWAYS_INLINE void store(Half* to, Vec x) { store_as(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
ALWAYS_INLINE Ints load_pairs(const int8_t* from) { return Ints(_mm512_cvtepi8_epi16(load_as<__m256i>(from))); }
ALWAYS_INLINE Bits multiply_pairs(Ints a, Ints b) { return Bits(_mm512_madd_epi16(__m512i(a), __m512i(b))); }

#elif defined(__AVX__)

ALWAYS_INLINE __m128i lower(Ints x) { return _mm256_castsi256_si128(__m256i(x)); }
ALWAYS_INLINE __m128i upper(Ints x) { return _mm256_extractf128_si256(__m256i(x), 1); }
ALWAYS_INLINE Ints join(__m128i lower, __m128i upper) { return Ints(_mm256_set_m128i(upper, lower)); }
ALWAYS_INLINE __m128i load_eight(const void* from) { return _mm_set_epi64x(0, load_as<int64_t>(from)); }

ALWAYS_INLINE Vec at_least(Vec x, Vec low) { return _mm256_max_ps(low, x); }
ALWAYS_INLINE Vec at_most(Vec x, Vec high) { return _mm256_min_ps(high, x); }
ALWAYS_INLINE Vec square_root(Vec x) { return _mm256_sqrt_ps(x); }
ALWAYS_INLINE Vec round_even(Vec x) { return _mm256_round_ps(x, _MM_FROUND_NO_EXC); }
ALWAYS_INLINE bool any(Ints mask) { return _mm256_movemask_ps(Vec(mask)) != 0; }

ALWAYS_INLINE void store_shorts(void* to, Bits low) {
  store_as(to, _mm_packus_epi32(lower(Ints(low)), upper(Ints(low))));
}

ALWAYS_INLINE void store_bytes(int8_t* to, Ints x) {
  const __m128i shorts = _mm_packs_epi32(lower(x), upper(x));
  store_as(to, _mm_packs_epi16(shorts, shorts)[0]);
}

#ifdef __F16C__
ALWAYS_INLINE Vec load(const Half* from) { return _mm256_cvtph_ps(load_as<__m128i>(from)); }
ALWAYS_INLINE void store(Half* to, Vec x) { store_as(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }
#endif

#ifdef __AVX2__
ALWAYS_INLINE Vec permute(Vec x, Ints lanes) { return _mm256_permutevar8x32_ps(x, __m256i(lanes)); }
ALWAYS_INLINE Bits load_shorts(const void* from) { return Bits(_mm256_cvtepu16_epi32(load_as<__m128i>(from))); }
ALWAYS_INLINE Ints load_bytes(const int8_t* from) { return Ints(_mm256_cvtepi8_epi32(load_eight(from))); }
ALWAYS_INLINE Ints load_pairs(const int8_t* from) { return Ints(_mm256_cvtepi8_epi16(load_as<__m128i>(from))); }
ALWAYS_INLINE Bits multiply_pairs(Ints a, Ints b) { return Bits(_mm256_madd_epi16(__m256i(a), __m256i(b))); }
#else
ALWAYS_INLINE Bits load_shorts(const void* from) {
  const __m128i shorts = load_as<__m128i>(from);
  return Bits(join(_mm_cvtepu16_epi32(shorts), _mm_unpackhi_epi16(shorts, __m128i{})));
}

ALWAYS_INLINE Ints load_bytes(const int8_t* from) {
  const __m128i bytes = load_eight(from);
  return join(_mm_cvtepi8_epi32(bytes), _mm_cvtepi8_epi32(_mm_srli_si128(bytes, 4)));
}

ALWAYS_INLINE Ints load_pairs(const int8_t* from) {
  return join(_mm_cvtepi8_epi16(load_eight(from)), _mm_cvtepi8_epi16(load_eight(from + 8)));
}

ALWAYS_INLINE Ints dot_pairs(Ints sum, Ints a, Ints b) {
  return join(_mm_add_epi32(lower(sum), _mm_madd_epi16(lower(a), lower(b))),
              _mm_add_epi32(upper(sum), _mm_madd_epi16(upper(a), upper(b))));
}
#endif

#else

ALWAYS_INLINE Vec at_least(Vec x, Vec low) { return _mm_max_ps(low, x); }
ALWAYS_INLINE Vec at_most(Vec x, Vec high) { return _mm_min_ps(high, x); }
ALWAYS_INLINE Vec square_root(Vec x) { return _mm_sqrt_ps(x); }
ALWAYS_INLINE bool any(Ints mask) { return _mm_movemask_ps(Vec(mask)) != 0; }
ALWAYS_INLINE Bits multiply_pairs(Ints a, Ints b) { return Bits(_mm_madd_epi16(__m128i(a), __m128i(b))); }

ALWAYS_INLINE Ints load_bytes(const int8_t* from) {
  const __m128i bytes = _mm_cvtsi32_si128(load_as<int32_t>(from)), doubled = _mm_unpacklo_epi8(bytes, bytes);
  return Ints(_mm_unpacklo_epi16(doubled, doubled)) >> 24;
}

ALWAYS_INLINE void store_bytes(int8_t* to, Ints x) {
  const __m128i shorts = _mm_packs_epi32(__m128i(x), __m128i(x));
  store_as(to, _mm_cvtsi128_si32(_mm_packs_epi16(shorts, shorts)));
}

ALWAYS_INLINE Ints load_pairs(const int8_t* from) {
  const __m128i bytes = _mm_set_epi64x(0, load_as<int64_t>(from));
  return Ints(_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8));
}

#endif

// These name their instructions, which keeps each sum in one register and the sums in their order. Left to
// itself, the compiler rotates a full tile of them through the registers, and spills.
#define ACCUMULATE(name, Type, instruction)                               \
  ALWAYS_INLINE Type name(Type sum, Type a, Type b) {                     \
    asm volatile(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); \
    return sum;                                                           \
  }

#ifdef __FMA__
ACCUMULATE(add_product, Vec, "vfmadd231ps")
#endif

#ifdef __AVX512BF16__
ALWAYS_INLINE Vec dot_brains(Vec sum, Bits a, Bits b) {
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}
ALWAYS_INLINE void store(Brain* to, Vec x) { store_as(to, _mm512_cvtneps_pbh(x)); }
ALWAYS_INLINE Bits round_to_brains(Vec x) { return Bits(_mm512_cvtepu16_epi32(__m256i(_mm512_cvtneps_pbh(x)))); }
#endif

// `dot_bytes` adds the products of each lane's four bytes: unsigned in `a`, signed in `b`.
#if defined(__AVX512VNNI__)
ACCUMULATE(dot_pairs, Ints, "vpdpwssd")
ACCUMULATE(dot_bytes, Ints, "vpdpbusd")
#elif defined(__AVXVNNI__)
ACCUMULATE(dot_pairs, Ints, "%{vex%} vpdpwssd")
ACCUMULATE(dot_bytes, Ints, "%{vex%} vpdpbusd")
#elif defined(__AVX2__) || !defined(__AVX__)
ALWAYS_INLINE Ints dot_pairs(Ints sum, Ints a, Ints b) {
  sum = Ints(Bits(sum) + multiply_pairs(a, b));
  asm volatile("" : "+v"(sum));
  return sum;
}
#endif

#undef ACCUMULATE

}  // namespace simd
