#include "maths.h"

#include <math.h>

namespace simd {
namespace {

template <class Stored>
struct Run {
  const Stored* from;
  Index vectors;
  Stored* to;

  template <class F>
  __attribute__((noinline, flatten)) void map(F function) const {
    const Run run = *this;
    for (Index i = 0; i < run.vectors * kLanes; i += kLanes) store(run.to + i, function(load(run.from + i)));
  }

  // For functions that networks hardly use.
  void map_scalars(float (*function)(float)) const {
    for (Index i = 0; i < vectors * kLanes; ++i) to[i] = function(from[i]);
  }
};

void raise(const Run<float>& run, float exponent) {
  if (exponent == 1) return run.map([](Vec x) { return x; });
  if (exponent == 2) return run.map([](Vec x) { return x * x; });
  if (exponent == 3) return run.map([](Vec x) { return x * x * x; });
  if (exponent == -0.75f) {  // local response normalisation
    return run.map([](Vec x) {
      const Vec root = square_root(x);
      return x == -kInfinity ? Vec{} : 1.0f / (root * square_root(root));
    });
  }
  run.map([=](Vec x) { return power(x, splat(exponent)); });
}

}  // namespace

template <class Stored>
void activate(const Function& function, const Stored* from, Index vectors, Stored* to) {
  const Run<Stored> run{from, vectors, to};
  const float a = function.a, b = function.b;
  // clang-format off
  switch (function.kind) {
    default: return from == to ? void() : run.map([](Vec x) { return x; });
    case kRelu: return run.map([](Vec x) { return at_least(x, Vec{}); });
    case kLeakyRelu: return run.map([=](Vec x) { return x < 0.0f ? x * a : x; });
    case kClip: return run.map([=](Vec x) { return clamp(x, a, b); });
    case kSigmoid: return run.map([](Vec x) { return sigmoid(x); });
    case kMish: return run.map([](Vec x) { return mish(x); });
    case kHardSwish: return run.map([=](Vec x) { return x * clamp(x * a + b, 0, 1); });
    case kHardSigmoid: return run.map([=](Vec x) { return clamp(x * a + b, 0, 1); });
    case kSwish: return run.map([](Vec x) { return swish(x); });
    case kGelu: return run.map([](Vec x) { return gelu(x); });
    case kGeluTanh: return run.map([](Vec x) { return gelu_tanh(x); });
    case kTanh: return run.map([](Vec x) { return tanh(x); });
  }
  // clang-format on
}

template void activate(const Function&, const float*, Index, float*);
template void activate(const Function&, const Brain*, Index, Brain*);
template void activate(const Function&, const Half*, Index, Half*);

void apply(const Function& function, const float* from, Index vectors, float* to) {
  const Run<float> run{from, vectors, to};
  const float a = function.a, b = function.b;
  // clang-format off
  switch (Unary(function.kind)) {
    default: return activate(function, from, vectors, to);
    case kErf: return run.map([](Vec x) { return erf(x); });
    case kElu: return run.map([=](Vec x) { return x < 0.0f ? expm1(x * b) * a : x; });
    case kSelu: return run.map([=](Vec x) { return (x < 0.0f ? expm1(x) * a : x) * b; });
    case kSoftplus: return run.map([](Vec x) { return softplus(x); });
    case kShrink: return run.map([=](Vec x) { return x < -b ? x + a : x > b ? x - a : Vec{}; });
    case kThreshold: return run.map([=](Vec x) { return x > a ? splat(1) : Vec{}; });
    case kPowerOf: return raise(run, a);
    case kAbs: return run.map([](Vec x) { return magnitude(x); });
    case kFloor: return run.map([](Vec x) { return floor(x); });
    case kCeil: return run.map([](Vec x) { return ceil(x); });
    case kRound: return run.map([](Vec x) { return round_even(x); });
    case kTrunc: return run.map([](Vec x) { return trunc(x); });
    case kSign: return run.map([](Vec x) { return magnitude(x) > 0.0f ? with_sign(splat(1), x) : x; });
    case kSquare: return raise(run, 2);
    case kSqrt: return run.map([](Vec x) { return square_root(x); });
    case kRsqrt: return run.map([](Vec x) { return 1.0f / square_root(x); });
    case kReciprocal: return run.map([](Vec x) { return 1.0f / x; });
    case kExp: return run.map([](Vec x) { return exp(x); });
    case kExpm1: return run.map([](Vec x) { return expm1(x); });
    case kLog: return run.map([](Vec x) { return log(x); });
    case kLog1p: return run.map([](Vec x) { return log1p(x); });
    case kSin: return run.map([](Vec x) { return sine<0>(x); });
    case kCos: return run.map([](Vec x) { return sine<1>(x); });
    case kTan: return run.map_scalars(tanf);
    case kAsin: return run.map_scalars(asinf);
    case kAcos: return run.map_scalars(acosf);
    case kAtan: return run.map_scalars(atanf);
    case kSinh: return run.map_scalars(sinhf);
    case kCosh: return run.map_scalars(coshf);
    case kAsinh: return run.map_scalars(asinhf);
    case kAcosh: return run.map_scalars(acoshf);
    case kAtanh: return run.map_scalars(atanhf);
  }
  // clang-format on
}

}  // namespace simd
