// Elementwise operations with broadcasting, in runs that stay in the first cache between their steps.
#include <math.h>

#include "maths.h"
#include "view.h"

namespace simd {
namespace {

// The order of `Operation` in primitives.py.
// clang-format off
enum Operation {
  kCopy, kAdd, kSubtract, kMultiply, kDivide, kMax, kMin, kMultiplyAdd, kPrelu, kPower, kAtan2, kFmod, kRemainder,
  kFloorDivide, kLogAddExp
};
// clang-format on

struct Run {
  const float* operands[3];
  Index vectors;
  float* to;

  template <class F>
  ALWAYS_INLINE void map(F function) const {
    const float *a = operands[0], *b = operands[1];
    float* y = to;
    for (Index i = 0, end = vectors * kLanes; i < end; i += kLanes) store(y + i, function(load(a + i), load(b + i), i));
  }

  void map_scalars(float (*function)(float, float)) const {
    for (Index i = 0; i < vectors * kLanes; ++i) to[i] = function(operands[0][i], operands[1][i]);
  }
};

Vec log_add_exp(Vec a, Vec b) {
  const Vec distance = a == b ? Vec{} : magnitude(a - b);  // equal infinities have none
  return maximum(a, b) + log1p(saturating_exp(-distance));
}

void combine(Operation operation, const Run& run) {
  const float* c = run.operands[2];
  // clang-format off
  switch (operation) {
    case kCopy: return;
    case kAdd: return run.map([](Vec a, Vec b, Index) { return a + b; });
    case kSubtract: return run.map([](Vec a, Vec b, Index) { return a - b; });
    case kMultiply: return run.map([](Vec a, Vec b, Index) { return a * b; });
    case kDivide: return run.map([](Vec a, Vec b, Index) { return a / b; });
    case kMax: return run.map([](Vec a, Vec b, Index) { return maximum(a, b); });
    case kMin: return run.map([](Vec a, Vec b, Index) { return minimum(a, b); });
    case kMultiplyAdd: return run.map([=](Vec a, Vec b, Index i) { return a * b + load(c + i); });
    case kPrelu: return run.map([](Vec a, Vec b, Index) { return a < 0.0f ? a * b : a; });
    case kPower: return run.map([](Vec a, Vec b, Index) { return power(a, b); });
    case kAtan2: return run.map_scalars(atan2f);
    case kFmod: return run.map_scalars(fmodf);
    case kRemainder: return run.map_scalars(remainderf);
    case kFloorDivide: return run.map([](Vec a, Vec b, Index) { return floor(a / b); });
    case kLogAddExp: return run.map([](Vec a, Vec b, Index) { return log_add_exp(a, b); });
  }
  // clang-format on
}

// Presents one run of any operand as contiguous floats.
class Reader {
 public:
  void open(const Context& context, const Operand& operand, Index offset, Index lanes) {
    operand_ = &operand;
    data_ = operand.at.region ? context.at(operand.at) + offset * element_bytes(operand.element) : nullptr;
    lanes_ = lanes;
  }

  // `count` steps of the run, from step `first` on.
  const float* read(Index first, Index count) {
    const Operand& operand = *operand_;
    const Index values = count * lanes_;
    const char* from = data_ ? data_ + first * operand.step * element_bytes(operand.element) : nullptr;
    if (operand.step == 0) {
      if (values > filled_) repeat(from, values);
    } else if (operand.step != lanes_) {
      stretch(from, count);
    } else if (operand.element == kFp32 && values % kLanes == 0) {
      return reinterpret_cast<const float*>(from);
    } else {
      widen(operand.element, from, values, buffer_);
    }
    return buffer_;
  }

 private:
  // One value, or one for each lane, over and over.
  void repeat(const char* from, Index values) {
    const Index period = operand_->lane_step ? lanes_ : 1;
    float* to = buffer_;
    if (from) {
      widen(operand_->element, from, period, to);
    } else {
      to[0] = float(operand_->value);
    }
    if (kLanes % period == 0) {
      for (Index i = period; i < kLanes; ++i) to[i] = to[i - period];
      fill(to, divide_up(values, kLanes), load(to));
    } else if (period % kLanes == 0) {
      for (Index i = period; i < values; i += kLanes) store(to + i, load(to + i - period));
    } else {
      for (Index i = period; i < values; ++i) to[i] = to[i - period];
    }
    filled_ = values;
  }

  // Each value in all the lanes of its step.
  void stretch(const char* from, Index count) {
    Buffer values;
    widen(operand_->element, from, count, values);
    for (Index i = 0; i < count; ++i) fill(buffer_ + i * lanes_, divide_up(lanes_, kLanes), splat(values.values[i]));
  }

  const Operand* operand_;
  const char* data_;
  Index lanes_, filled_ = 0;
  alignas(kCacheLine) float buffer_[(kRun + 1) * kLanes];
};

void compute(const Elementwise& spec, Run run, Index values, char* y) {
  Buffer buffer;
  const Index vectors = run.vectors;
  float* to = run.to = spec.element == kFp32 && values % kLanes == 0 ? reinterpret_cast<float*>(y) : buffer.values;
  const float* result = run.operands[0];
  if (spec.operation != kCopy) {
    combine(Operation(spec.operation), run);
    result = to;
  }
  if (spec.function.kind != kIdentity) {
    if (spec.halves && result == to) {
      for (Index i = 0; i < vectors * kLanes; i += kLanes) store(to + i, round_to_half(load(to + i)));
    }
    apply(spec.function, result, vectors, to);
    result = to;
  }
  if (static_cast<const void*>(result) != y) narrow(spec.element, result, values, y);
}

}  // namespace

Index elementwise(const Command& command, const Context* context) {
  if (!context) return 0;
  const Elementwise& spec = command.elementwise;
  const Index steps = kRun / spec.lanes * kLanes, bytes = spec.lanes * element_bytes(spec.element);
  char* y = context->at(spec.y);
  // Runs are cut at multiples of kLanes steps, which are whole vectors.
  context->planes(
      turns(spec.loops), divide_up(spec.length, kLanes), spec.lanes, [&](Index turn, Index begin, Index end, int) {
        Reader readers[3];
        for (Index i = 0; i < spec.count; ++i) {
          readers[i].open(*context, spec.operands[i], offset_at(spec.loops, spec.operands[i].strides, turn),
                          spec.lanes);
        }
        for (Index first = begin * kLanes, last = min(end * kLanes, spec.length); first < last; first += steps) {
          const Index count = min(steps, last - first), values = count * spec.lanes;
          Run run{{}, divide_up(values, kLanes), nullptr};
          for (Index i = 0; i < spec.count; ++i) run.operands[i] = readers[i].read(first, count);
          compute(spec, run, values, y + (turn * spec.length + first) * bytes);
        }
      });
  return 0;
}

}  // namespace simd
