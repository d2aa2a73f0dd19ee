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

// The vectors of one operand, `stride` elements apart. They are floats, unless they are `narrow` as the result is.
struct Input {
  const void* at = nullptr;
  Index stride = kLanes;
  bool narrow = false;

  template <class Narrow>
  ALWAYS_INLINE Vec vector(Index i) const {
    if (!std::is_same_v<Narrow, float> && narrow) return load(static_cast<const Narrow*>(at) + i * stride);
    return load(static_cast<const float*>(at) + i * stride);
  }
};

// `Narrow` is the 16-bit type that is read and written where it lies, if any.
template <class Narrow>
struct Run {
  Input inputs[3];
  Index vectors;
  void* to;
  bool narrow;  // whether `to` is

  template <class F>
  ALWAYS_INLINE void map(F function) const {
    const Run run = *this;
    for (Index i = 0; i < run.vectors; ++i) {
      const Vec y = function(run.inputs[0].template vector<Narrow>(i), run.inputs[1].template vector<Narrow>(i), i);
      if (!std::is_same_v<Narrow, float> && run.narrow) {
        store(static_cast<Narrow*>(run.to) + i * kLanes, y);
      } else {
        store(static_cast<float*>(run.to) + i * kLanes, y);
      }
    }
  }

  void map_scalars(float (*function)(float, float)) const {
    map([=](Vec a, Vec b, Index) { return each_lane([&](int lane) { return function(a[lane], b[lane]); }); });
  }
};

__attribute__((noinline)) Vec raised(Vec a, Vec b) { return power(a, b); }

__attribute__((noinline)) Vec log_add_exp(Vec a, Vec b) {
  const Vec distance = a == b ? Vec{} : magnitude(a - b);  // equal infinities have none
  return maximum(a, b) + log1p(saturating_exp(-distance));
}

template <class Narrow>
void combine(Operation operation, const Run<Narrow>& run) {
  const Input c = run.inputs[2];
  // clang-format off
  switch (operation) {
    case kCopy: return;
    case kAdd: return run.map([](Vec a, Vec b, Index) { return a + b; });
    case kSubtract: return run.map([](Vec a, Vec b, Index) { return a - b; });
    case kMultiply: return run.map([](Vec a, Vec b, Index) { return a * b; });
    case kDivide: return run.map([](Vec a, Vec b, Index) { return a / b; });
    case kMax: return run.map([](Vec a, Vec b, Index) { return maximum(a, b); });
    case kMin: return run.map([](Vec a, Vec b, Index) { return minimum(a, b); });
    case kMultiplyAdd: return run.map([=](Vec a, Vec b, Index i) { return a * b + c.vector<Narrow>(i); });
    case kPrelu: return run.map([](Vec a, Vec b, Index) { return a < 0.0f ? a * b : a; });
    case kPower: return run.map([](Vec a, Vec b, Index) { return raised(a, b); });
    case kAtan2: return run.map_scalars(atan2f);
    case kFmod: return run.map_scalars(fmodf);
    case kRemainder: return run.map_scalars(remainderf);
    case kFloorDivide: return run.map([](Vec a, Vec b, Index) { return floor(a / b); });
    case kLogAddExp: return run.map([](Vec a, Vec b, Index) { return log_add_exp(a, b); });
  }
  // clang-format on
}

// Presents one run of any operand as vectors.
class Reader {
 public:
  void open(const Context& context, const Operand& operand, Index offset, Index lanes) {
    operand_ = &operand;
    data_ = operand.at.region ? context.at(operand.at) + offset * element_bytes(operand.element) : nullptr;
    lanes_ = lanes;
  }

  // `count` steps of the run, from step `first` on. Values of the element `narrow` may stay as they are.
  Input read(Index first, Index count, Index narrow, bool may_repeat) {
    const Operand& operand = *operand_;
    const Index values = count * lanes_;
    const char* from = data_ ? data_ + first * operand.step * element_bytes(operand.element) : nullptr;
    if (operand.step == 0) {
      const bool once = may_repeat && (!operand.lane_step || kLanes % lanes_ == 0);
      if (const Index needed = once ? kLanes : values; needed > filled_) repeat(from, needed);
      return {buffer_, once ? 0 : kLanes};
    } else if (operand.step != lanes_) {
      stretch(from, count);
    } else if ((operand.element == kFp32 || operand.element == narrow) && values % kLanes == 0) {
      return {from, kLanes, operand.element != kFp32};
    } else {
      widen(operand.element, from, values, buffer_);
    }
    return {buffer_};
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
    for (Index lane = 0, lanes = lanes_; lane < lanes; lane += kLanes) {
      const Index start = max(min(lane, lanes - kLanes), 0);  // a last vector overlaps the one before it
      for (Index i = 0; i < count; ++i) store(buffer_ + i * lanes + start, splat(values.values[i]));
    }
  }

  const Operand* operand_;
  const char* data_;
  Index lanes_, filled_ = 0;
  alignas(kCacheLine) float buffer_[(kRun + 1) * kLanes];
};

// The 16-bit element that the steps can read and write where it lies, or else fp32.
Index narrow_element(const Elementwise& spec) {
  const Index element = inline_element(spec.element);
  if (spec.operation != kCopy) return element;
  return is_activation(spec.function) && spec.operands[0].element == element ? element : Index{kFp32};
}

template <class Narrow>
void compute(const Elementwise& spec, Run<Narrow> run, Index values, char* y) {
  Buffer buffer;
  const bool whole = values % kLanes == 0, has_function = spec.function.kind != kIdentity;
  float* to = spec.element == kFp32 && whole ? reinterpret_cast<float*>(y) : buffer.values;
  const float* result = static_cast<const float*>(run.inputs[0].at);
  if (spec.operation != kCopy) {
    run.narrow = !std::is_same_v<Narrow, float> && whole && !has_function;
    run.to = run.narrow ? static_cast<void*>(y) : to;
    combine(Operation(spec.operation), run);
    if (run.narrow) return;
    result = to;
  } else if (run.inputs[0].narrow) {
    return activate(spec.function, static_cast<const Narrow*>(run.inputs[0].at), run.vectors,
                    reinterpret_cast<Narrow*>(y));
  }
  if (has_function) {
    if (spec.halves && result == to) {
      for (Index i = 0; i < run.vectors * kLanes; i += kLanes) store(to + i, round_to_half(load(to + i)));
    }
    apply(spec.function, result, run.vectors, to);
    result = to;
  }
  if (static_cast<const void*>(result) != y) narrow(spec.element, result, values, y);
}

// Computes steps `begin` to `end` of the run at one turn of the loops.
template <class Narrow>
void compute_turn(const Elementwise& spec, const Context& context, Index turn, Index begin, Index end) {
  const Index steps = kRun / spec.lanes * kLanes, bytes = spec.lanes * element_bytes(spec.element);
  const Index narrow = std::is_same_v<Narrow, float> ? Index{kFp32} : spec.element;
  Reader readers[3];
  for (Index i = 0; i < spec.count; ++i) {
    readers[i].open(context, spec.operands[i], offset_at(spec.loops, spec.operands[i].strides, turn), spec.lanes);
  }
  for (Index first = begin; first < end; first += steps) {
    const Index count = min(steps, end - first), values = count * spec.lanes;
    Run<Narrow> run{{}, divide_up(values, kLanes), nullptr, false};
    for (Index i = 0; i < spec.count; ++i)
      run.inputs[i] = readers[i].read(first, count, narrow, spec.operation != kCopy);
    compute(spec, run, values, context.at(spec.y) + (turn * spec.length + first) * bytes);
  }
}

}  // namespace

Index elementwise(const Command& command, const Context* context) {
  if (!context) return 0;
  const Elementwise& spec = command.elementwise;
  const auto typed = with_inline_type(narrow_element(spec), [](auto type) { return &compute_turn<decltype(type)>; });
  // Runs are cut at multiples of kLanes steps, which are whole vectors.
  context->planes(turns(spec.loops), divide_up(spec.length, kLanes), spec.lanes,
                  [&](Index turn, Index begin, Index end, int) {
                    typed(spec, *context, turn, begin * kLanes, min(end * kLanes, spec.length));
                  });
  return 0;
}

}  // namespace simd
