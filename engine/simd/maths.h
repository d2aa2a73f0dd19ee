// Elementary functions of vectors. Each keeps NaN, and is right at the infinities and where it saturates.
#pragma once

#include "context.h"

namespace simd {

// The coefficients come lowest power first.
template <class... Rest>
ALWAYS_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return polynomial(x, rest...) * x + first;
  }
}

ALWAYS_INLINE Vec floor(Vec x) {
  const Vec nearest = round_even(x);
  return nearest > x ? nearest - 1.0f : nearest;
}
ALWAYS_INLINE Vec ceil(Vec x) { return -floor(-x); }
ALWAYS_INLINE Vec trunc(Vec x) { return with_sign(floor(magnitude(x)), x); }

constexpr float kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;  // multiples of the first are exact

// e^x = 2^n·(1 + fraction).
struct Exponential {
  Ints n;
  Vec fraction;

  ALWAYS_INLINE explicit Exponential(Vec x) {
    const Vec shifted = x * 1.44269504f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
    const Vec r = x - whole * kLn2High - whole * kLn2Low;
    n = Ints(Bits(shifted) - Bits(splat(0x1.8p23f)));
    fraction = r * r * polynomial(r, 0.5f, 0.16666577f, 0.04166656f, 0.00836317f, 0.00139262f) + r;
  }
};

ALWAYS_INLINE Vec power_of_two(Ints n) { return Vec((Bits(n) + 127u) << 23); }

ALWAYS_INLINE Vec exp(Vec x) {
  const Exponential e(clamp(x, -104.0f, 89.0f));
  const Vec root = power_of_two(e.n >> 1);  // 2^n itself may be out of range
  return (e.fraction * root + root) * power_of_two(e.n - (e.n >> 1));
}

// Cheaper, for where e^x is added to 1: it is 0 below −87.7, and infinite a little early, above 88.4.
ALWAYS_INLINE Vec saturating_exp(Vec x) {
  const Exponential e(clamp(x, -88.0f, 89.0f));
  return (e.fraction + 1.0f) * power_of_two(e.n);
}

ALWAYS_INLINE Vec expm1(Vec x) {
  const Exponential e(clamp(x, -30.0f, 89.0f));
  const Vec half = power_of_two(e.n - 1);
  return e.n == 0 ? e.fraction : (e.fraction * half + (half - 0.5f)) * 2.0f;
}

ALWAYS_INLINE Vec log(Vec x) {
  const Ints exponent = Ints(Bits(x) - Bits(splat(0.70710678f))) >> 23;
  const Vec mantissa = Vec(Bits(x) - (Bits(exponent) << 23)), n = to_floats(exponent);
  const Vec s = (mantissa - 1.0f) / (mantissa + 1.0f);
  const Vec series = s * polynomial(s * s, 2.0f, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
  const Vec result = x < kInfinity ? n * kLn2Low + series + n * kLn2High : x;
  return x > 0.0f ? result : x == 0.0f ? splat(-kInfinity) : splat(__builtin_nanf(""));
}

ALWAYS_INLINE Vec log1p(Vec x) {
  const Vec sum = x + 1.0f;
  return ((sum == 1.0f) | (x == kInfinity)) ? x : log(sum) * (x / (sum - 1.0f));  // undoes the sum's rounding
}

// sin(x + kQuarters·π/2).
template <int kQuarters>
ALWAYS_INLINE Vec sine(Vec x) {
  if (any(magnitude(x) > 8192.0f)) {  // beyond that, three floats hold too little of π
    return each_lane([&](int lane) { return kQuarters ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]); });
  }
  const Vec shifted = x * 0.63661977f + 0x1.8p23f, n = shifted - 0x1.8p23f;
  const Vec r = x - n * 1.5703125f - n * 4.83751297e-4f - n * 7.54979013e-8f, r2 = r * r;
  const Vec odd = r * r2 * polynomial(r2, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880) + r;
  const Vec even = polynomial(r2, 1.0f, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
  const Bits quadrant = Bits(shifted) + kQuarters;
  return Vec(Bits((quadrant & 1u) == 0 ? odd : even) ^ (quadrant & 2u) << 30);
}

ALWAYS_INLINE Vec sigmoid(Vec x) { return 1.0f / (saturating_exp(-x) + 1.0f); }
ALWAYS_INLINE Vec swish(Vec x) { return x / (saturating_exp(-x) + 1.0f); }
ALWAYS_INLINE Vec softplus(Vec x) { return at_least(x, Vec{}) + log1p(saturating_exp(-magnitude(x))); }

ALWAYS_INLINE Vec tanh(Vec x) {
  const Vec grown = expm1(at_most(magnitude(x), splat(10.0f)) * 2.0f);
  return with_sign(grown / (grown + 2.0f), x);
}

ALWAYS_INLINE Vec mish(Vec x) {
  const Vec e = saturating_exp(at_most(x, splat(20.0f))), n = e * (e + 2.0f);
  return x * (n / (n + 2.0f));
}

// For x ≥ 0. Abramowitz and Stegun, formula 7.1.26.
ALWAYS_INLINE Vec erfc(Vec x) {
  const Vec t = 1.0f / (x * 0.3275911f + 1.0f);
  return t * polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f) *
         saturating_exp(-x * x);
}

ALWAYS_INLINE Vec erf(Vec x) {
  const Vec series = polynomial(x * x, 1.0f, -1.0f / 3, 1.0f / 10, -1.0f / 42, 1.0f / 216, -1.0f / 1320, 1.0f / 9360);
  return magnitude(x) < 0.6f ? x * 1.12837917f * series : with_sign(1.0f - erfc(magnitude(x)), x);
}

ALWAYS_INLINE Vec gelu(Vec x) {
  const Vec tail = erfc(magnitude(x) * 0.70710678f) * 0.5f;
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

ALWAYS_INLINE Vec gelu_tanh(Vec x) { return x * sigmoid(x * (x * x * 0.0713548163f + 1.59576912f)); }

// As powf. Negative, zero and infinite arguments are left to it.
ALWAYS_INLINE Vec power(Vec x, Vec y) {
  if (!any(~((x > 0.0f) & (x < kInfinity) & (magnitude(y) < kInfinity)))) return exp(y * log(x));
  return each_lane([&](int lane) { return __builtin_powf(x[lane], y[lane]); });
}

// The order of `Unary` in primitives.py.
// clang-format off
enum Unary {
  kIdentity, kRelu, kLeakyRelu, kClip, kSigmoid, kMish, kHardSwish, kHardSigmoid, kSwish, kGelu, kGeluTanh, kTanh,
  kErf, kElu, kSelu, kSoftplus, kShrink, kThreshold, kPowerOf, kAbs, kFloor, kCeil, kRound, kTrunc, kSign, kSquare,
  kSqrt, kRsqrt, kReciprocal, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh,
  kAsinh, kAcosh, kAtanh
};
// clang-format on

constexpr bool is_activation(const Function& function) { return function.kind <= kTanh; }

// `to` may be `from`. The first takes only activations, but on 16-bit values too.
template <class Stored>
void activate(const Function& function, const Stored* from, Index vectors, Stored* to);
void apply(const Function& function, const float* from, Index vectors, float* to);

}  // namespace simd
