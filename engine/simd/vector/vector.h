// One vector of floats, as wide as the build's registers. Every operation has a portable version here, which is
// a template, so that a plain overload in x86.h or neon.h takes its place.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define INLINE_LAMBDA __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#define PORTABLE          \
  template <class = void> \
  ALWAYS_INLINE

namespace simd {

constexpr int kLanes = LAYERSCOPE_LANES;
#if defined(__AVX512F__) || defined(__aarch64__) || defined(__mips_msa) || defined(__riscv)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int N = kLanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
using Vec = VectorOf<float>::Type;
using Ints = VectorOf<int32_t>::Type;
using Bits = VectorOf<uint32_t>::Type;
using Shorts = VectorOf<uint16_t>::Type;

enum class Half : uint16_t {};
enum class Brain : uint16_t {};

template <class T>
ALWAYS_INLINE T load_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
ALWAYS_INLINE void store_as(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

ALWAYS_INLINE Vec splat(float value) { return value - Vec{}; }
ALWAYS_INLINE Vec to_floats(Ints value) { return __builtin_convertvector(value, Vec); }
ALWAYS_INLINE Ints truncate(Vec value) { return __builtin_convertvector(value, Ints); }
ALWAYS_INLINE Vec magnitude(Vec x) { return Vec(Bits(x) & 0x7FFFFFFFu); }
ALWAYS_INLINE Vec with_sign(Vec positive, Vec sign) { return Vec(Bits(positive) | (Bits(sign) & 0x80000000u)); }

template <class F>
ALWAYS_INLINE Vec each_lane(F value_of) {
  Vec result{};
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = value_of(lane);
  return result;
}

// Both keep a NaN in `x`.
PORTABLE Vec at_least(Vec x, Vec low) { return x < low ? low : x; }
PORTABLE Vec at_most(Vec x, Vec high) { return x > high ? high : x; }

PORTABLE Vec add_product(Vec sum, Vec a, Vec b) { return a * b + sum; }

PORTABLE Vec square_root(Vec x) {
  return each_lane([&](int lane) { return __builtin_sqrtf(x[lane]); });
}

PORTABLE Vec round_even(Vec x) {
  const Vec no_fraction = splat(0x1p23f), size = magnitude(x);
  return size < no_fraction ? with_sign(size + no_fraction - no_fraction, x) : x;
}

PORTABLE Vec permute(Vec x, Ints lanes) {
  return each_lane([&](int lane) { return x[lanes[lane]]; });
}

PORTABLE bool any(Ints mask) {
  int32_t found = 0;
  for (int lane = 0; lane < kLanes; ++lane) found |= mask[lane];
  return found != 0;
}

PORTABLE Bits load_shorts(const void* from) { return __builtin_convertvector(load_as<Shorts>(from), Bits); }
PORTABLE void store_shorts(void* to, Bits low) { store_as(to, __builtin_convertvector(low, Shorts)); }

PORTABLE Ints load_bytes(const int8_t* from) {
  return __builtin_convertvector(load_as<VectorOf<int8_t>::Type>(from), Ints);
}
// The values must fit.
PORTABLE void store_bytes(int8_t* to, Ints x) { store_as(to, __builtin_convertvector(x, VectorOf<int8_t>::Type)); }

// The conversions of halves make no subnormal floats on the way, since the kernels flush those.
// Exponents are compared as floats: AVX compares eight integers only one at a time.
PORTABLE Vec load(const Half* from) {
  const Bits half = load_shorts(from), size = (half & 0x7FFFu) << 13;
  const Vec normal = Vec(size + (112u << 23)), tiny = Vec(size + (113u << 23)) - 0x1p-14f;
  const Vec finite = normal < 0x1p-14f ? tiny : normal;
  return Vec(Bits(normal >= 0x1p16f ? Vec(size | 0x7F800000u) : finite) | (half & 0x8000u) << 16);
}

PORTABLE void store(Half* to, Vec x) {
  const Vec size = magnitude(x);
  const Bits normal = (Bits(size) - (112u << 23) + 0xFFFu + (Bits(size) >> 13 & 1u)) >> 13;
  const Bits tiny = Bits(size + 0.5f) - Bits(splat(0.5f));
  Bits half = size < 0x1p-14f ? tiny : normal;
  half = size >= 65520.0f ? Bits{} + 0x7C00u : half;
  half = x != x ? Bits{} + 0x7E00u : half;
  store_shorts(to, half | (Bits(x) >> 16 & 0x8000u));
}

// Two int16 in each lane, from twice as many bytes as there are lanes.
PORTABLE Ints load_pairs(const int8_t* from) {
  using Bytes = VectorOf<int8_t, 2 * kLanes>::Type;
  return Ints(__builtin_convertvector(load_as<Bytes>(from), VectorOf<int16_t, 2 * kLanes>::Type));
}

// Adds the products of each lane's two int16. Sums wrap around.
PORTABLE Ints dot_pairs(Ints sum, Ints a, Ints b) {
  const Ints low = (Ints(Bits(a) << 16) >> 16) * (Ints(Bits(b) << 16) >> 16);
  return Ints(Bits(sum) + Bits(low) + Bits((a >> 16) * (b >> 16)));
}

// The nearest bfloat16, in the low half of each lane.
PORTABLE Bits round_to_brains(Vec x) {
  const Bits rounded = (Bits(x) + 0x7FFFu + (Bits(x) >> 16 & 1u)) >> 16;
  return x != x ? Bits{} + 0x7FC0u : rounded;
}

// Adds the products of each lane's two bfloat16, the upper first, as `vdpbf16ps` does. The products are exact.
PORTABLE Vec dot_brains(Vec sum, Bits a, Bits b) {
  return Vec(a << 16) * Vec(b << 16) + (Vec(a & 0xFFFF0000u) * Vec(b & 0xFFFF0000u) + sum);
}

}  // namespace simd

#ifdef LAYERSCOPE_GENERIC
#define LAYERSCOPE_DOT_BRAINS  // emulated, so that every machine tests these kernels
#endif

#if !defined(LAYERSCOPE_GENERIC) && defined(__SSE2__)
#include "x86.h"
#elif !defined(LAYERSCOPE_GENERIC) && defined(__ARM_NEON)
#include "neon.h"
#endif

namespace simd {

ALWAYS_INLINE Vec load(const float* from) { return load_as<Vec>(from); }
ALWAYS_INLINE Vec load(const Brain* from) { return Vec(load_shorts(from) << 16); }
ALWAYS_INLINE Vec load(const int8_t* from) { return to_floats(load_bytes(from)); }
ALWAYS_INLINE Vec load(const int32_t* from) { return to_floats(load_as<Ints>(from)); }

ALWAYS_INLINE Vec clamp(Vec x, float low, float high) { return at_most(at_least(x, splat(low)), splat(high)); }
// Both keep a NaN on either side.
ALWAYS_INLINE Vec maximum(Vec a, Vec b) { return Vec(Ints(at_least(a, b)) | (b != b)); }
ALWAYS_INLINE Vec minimum(Vec a, Vec b) { return Vec(Ints(at_most(a, b)) | (b != b)); }

ALWAYS_INLINE void store(float* to, Vec x) { store_as(to, x); }
ALWAYS_INLINE void store(int32_t* to, Vec x) { store_as(to, truncate(x)); }
ALWAYS_INLINE void store(int16_t* to, Vec x) { store_shorts(to, Bits(truncate(x)) & 0xFFFFu); }

PORTABLE void store(Brain* to, Vec x) { store_shorts(to, round_to_brains(x)); }
// Two bfloat16 in each lane, as `dot_brains` takes them.
ALWAYS_INLINE Bits brain_pairs(Vec first, Vec second) { return round_to_brains(first) | round_to_brains(second) << 16; }

// Rounds halves away from zero, and clamps to ±127. Adding the float just below ½ never rounds up too early.
ALWAYS_INLINE void store(int8_t* to, Vec x) {
  const Vec size = at_most(splat(127.0f), magnitude(x) + 0.49999997f);
  store_bytes(to, truncate(with_sign(size, x)));
}

// Without instructions for halves this is long, and a copy at each use would double the time to compile.
#if defined(LAYERSCOPE_GENERIC) || !(defined(__F16C__) || defined(__ARM_NEON))
constexpr bool kConvertsHalves = false;
inline __attribute__((noinline))
#else
constexpr bool kConvertsHalves = true;
ALWAYS_INLINE
#endif
Vec round_to_half(Vec x) {
  Half halves[kLanes];
  store(halves, x);
  return load(halves);
}

// `Halves` have the lanes of `kHalfSpan` vectors. If that is one, the second operand of a pair is not used.
#ifdef LAYERSCOPE_NATIVE_HALVES
constexpr int kHalfSpan = 2;
#else
// Arithmetic in half precision, emulated by rounding after each operation.
constexpr int kHalfSpan = 1;
using Halves = Vec;
ALWAYS_INLINE Halves to_halves(Vec first, Vec) { return round_to_half(first); }
ALWAYS_INLINE Vec to_floats(Halves x, int) { return x; }
ALWAYS_INLINE Halves load_halves(const Half* first, const Half*) { return load(first); }
ALWAYS_INLINE Halves add_half_product(Halves sum, Halves a, Halves b) { return round_to_half(a * b + sum); }

ALWAYS_INLINE Halves splat_half(const void* from) {
  Half halves[kLanes];
  store_as(halves, Shorts{} + load_as<uint16_t>(from));
  return load(halves);
}
#endif

// Lanes of `a` where bit `kBit` of the lane is clear and of `b` where it is set; from the upper partner if `kUpper`.
template <int kBit, bool kUpper, int... kLane>
ALWAYS_INLINE Vec exchange(Vec a, Vec b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, ((kLane & ~kBit) + (kUpper ? kBit : 0) + (kLane & kBit ? kLanes : 0))...);
#else
  return __builtin_shuffle(a, b, Ints{((kLane & ~kBit) + (kUpper ? kBit : 0) + (kLane & kBit ? kLanes : 0))...});
#endif
}

template <int kBit = 1>
ALWAYS_INLINE void transpose(Vec (&rows)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  UNROLL for (int row = 0; row < kLanes; ++row) {
    if (row & kBit) continue;
    const Vec a = rows[row], b = rows[row | kBit];
    rows[row] = exchange<kBit, false>(a, b, lanes);
    rows[row | kBit] = exchange<kBit, true>(a, b, lanes);
  }
  if constexpr (2 * kBit < kLanes) transpose<2 * kBit>(rows);
}

// Combines the lanes that are a multiple of `period` apart, which is a power of two. Each of them gets the result.
template <int kBit = kLanes / 2, class Combine>
ALWAYS_INLINE Vec fold_lanes(Vec x, const Combine& combine, int period = 1) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  if (kBit < period) return x;
  x = combine(exchange<kBit, false>(x, x, lanes), exchange<kBit, true>(x, x, lanes));
  if constexpr (kBit > 1) return fold_lanes<kBit / 2>(x, combine, period);
  return x;
}

ALWAYS_INLINE Vec lane_sum(Vec x) {
  return fold_lanes(x, [](Vec a, Vec b) { return a + b; });
}

// Lane i of the result is the sum of row i. The rows are overwritten.
template <int kBit = 1>
ALWAYS_INLINE Vec row_sums(Vec (&rows)[kLanes]) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  UNROLL for (int row = 0; row < kLanes; row += 2 * kBit) {
    const Vec a = rows[row], b = rows[row | kBit];
    rows[row] = exchange<kBit, false>(a, b, lanes) + exchange<kBit, true>(a, b, lanes);
  }
  if constexpr (2 * kBit < kLanes) return row_sums<2 * kBit>(rows);
  return rows[0];
}

}  // namespace simd
