// Reductions, softmax and normalisation: all work along the middle axis of [outer, length, inner], in fp32.
#include "maths.h"
#include "view.h"

namespace simd {
namespace {

enum Reducer { kSum, kMax, kMin, kProduct };

// One vector's worth of neighbouring lines. Where `inner` divides a vector, the lines are read as contiguous
// values, each going round several lanes, and the lanes of a line are folded together at the end. Short rows of a
// matrix are transposed instead, so that each has one lane.
class Bundle {
 public:
  static Index count(const Lines& spec) {
    return has_short_rows(spec) ? divide_up(spec.outer, kLanes) : spec.outer * divide_up(spec.inner, kLanes);
  }

  Bundle(const Lines& spec, const Context& context, Index index, Index y_length)
      : folded_(kLanes % spec.inner == 0 && !has_short_rows(spec)),
        inner_(spec.inner),
        x_(lines(spec, View(context, {spec.x, spec.x_element, 0, 1, 0, 0}), index, spec.length)),
        y_(lines(spec, View(context, {spec.y, spec.y_element, 0, 1, 0, 0}), index, y_length)),
        column_(index % x_.blocks() * kLanes),
        lanes_(x_.lanes_from(column_)),
        values_(spec.length * (folded_ ? inner_ : kLanes)) {}

  // Combines the values as `prepare(from, vectors, to)` gives them. Each lane of the result has its line's.
  template <class Prepare, class Combine>
  Vec accumulate(float neutral, const Prepare& prepare, const Combine& combine) const {
    Vec total = splat(neutral);
    for_runs([&](const float* from, float* buffer, Index, Index count) {
      const Index vectors = divide_up(count, kLanes);
      from = prepare(from, vectors, buffer);
      for (Index i = count; i < vectors * kLanes; ++i) buffer[i] = neutral;
      Vec even = splat(neutral), odd = vectors % 2 ? load(from + (vectors - 1) * kLanes) : even;
      for (Index i = 0; i + 1 < vectors; i += 2) {
        even = combine(even, load(from + i * kLanes));
        odd = combine(odd, load(from + (i + 1) * kLanes));
      }
      total = combine(total, combine(even, odd));
    });
    for (int distance = kLanes / 2; folded_ && distance >= inner_; distance /= 2) {
      total = combine(total, each_lane([&](int lane) { return total[lane ^ distance]; }));
    }
    return total;
  }

  template <class F>
  Vec sum_of(const F& function) const {
    const auto prepare = [&](const float* from, Index vectors, float* to) { return map(function, from, vectors, to); };
    return accumulate(0, prepare, [](Vec a, Vec b) { return a + b; });
  }

  // Writes `function` of each value.
  template <class F>
  void transform(const F& function) const {
    for_runs([&](const float* from, float* buffer, Index first, Index count) {
      map(function, from, divide_up(count, kLanes), buffer);
      if (folded_) return narrow(y_.element, buffer, count, y_.shifted(first).data);
      y_.write(buffer, column_, lanes_, first / kLanes, count / kLanes);
    });
  }

  void write_results(const float* results) const { narrow(y_.element, results, lanes_, y_.address(column_, 0)); }

 private:
  static bool has_short_rows(const Lines& spec) {
    return spec.inner == 1 && spec.length <= 4 * kLanes && spec.outer > 1;
  }

  // A view whose channels are the lines around bundle `index`.
  static View lines(const Lines& spec, View view, Index index, Index length) {
    const bool rows = has_short_rows(spec);
    view.channels = rows ? spec.outer : spec.inner;
    view.pack = view.pixel_stride = spec.inner;
    view.group_stride = length;
    return view.shifted(index / view.blocks() * length * spec.inner);
  }

  template <class F>
  static const float* map(const F& function, const float* from, Index vectors, float* to) {
    for (Index i = 0; i < vectors * kLanes; i += kLanes) store(to + i, function(load(from + i)));
    return to;
  }

  // A run that ends within a vector is always in the buffer.
  template <class F>
  void for_runs(const F& function) const {
    Buffer buffer;
    for (Index first = 0; first < values_; first += kRun * kLanes) {
      const Index count = min(kRun * kLanes, values_ - first);
      const float* from = buffer;
      if (!folded_) {
        x_.copy_to(buffer, column_, lanes_, first / kLanes, count / kLanes);
      } else if (x_.element == kFp32 && count % kLanes == 0) {
        from = reinterpret_cast<const float*>(x_.data) + first;
      } else {
        widen(x_.element, x_.shifted(first).data, count, buffer);
      }
      function(from, buffer, first, count);
    }
  }

  const bool folded_;
  const Index inner_;
  const View x_, y_;
  const Index column_, lanes_, values_;
};

template <class F>
Index for_bundles(const Lines& spec, const Context* context, Index y_length, const F& function) {
  if (!context) return 0;
  context->ranges(Bundle::count(spec), [&](Index begin, Index end, int) {
    for (Index index = begin; index < end; ++index) function(Bundle(spec, *context, index, y_length));
  });
  return 0;
}

Vec reduced(const Bundle& bundle, Index reducer, const Function& before = {}) {
  const auto prepare = [&](const float* from, Index vectors, float* to) -> const float* {
    if (before.kind == kIdentity) return from;
    apply(before, from, vectors, to);
    return to;
  };
  if (reducer == kSum) return bundle.accumulate(0, prepare, [](Vec a, Vec b) { return a + b; });
  if (reducer == kMax) return bundle.accumulate(-kInfinity, prepare, [](Vec a, Vec b) { return maximum(a, b); });
  if (reducer == kMin) return bundle.accumulate(kInfinity, prepare, [](Vec a, Vec b) { return minimum(a, b); });
  return bundle.accumulate(1, prepare, [](Vec a, Vec b) { return a * b; });
}

}  // namespace

Index reduce(const Command& command, const Context* context) {
  const Lines& spec = command.lines;
  return for_bundles(spec, context, 1, [&](const Bundle& bundle) {
    float results[kLanes];
    store(results, reduced(bundle, spec.reducer, spec.before));
    apply(spec.after, results, 1, results);
    store(results, load(results) * float(spec.scale));
    bundle.write_results(results);
  });
}

Index softmax(const Command& command, const Context* context) {
  return for_bundles(command.lines, context, command.lines.length, [](const Bundle& bundle) {
    const Vec highest = reduced(bundle, kMax);
    const Vec scale = 1.0f / bundle.sum_of([=](Vec x) { return saturating_exp(x - highest); });
    bundle.transform([=](Vec x) { return saturating_exp(x - highest) * scale; });
  });
}

Index normalize(const Command& command, const Context* context) {
  const Lines& spec = command.lines;
  return for_bundles(spec, context, spec.length, [&](const Bundle& bundle) {
    const Vec mean = spec.center ? reduced(bundle, kSum) / float(spec.length) : Vec{};
    const Vec variance = bundle.sum_of([=](Vec x) { return (x - mean) * (x - mean); }) / float(spec.length);
    const Vec scale = 1.0f / square_root(variance + float(spec.epsilon));
    bundle.transform([=](Vec x) { return (x - mean) * scale; });
  });
}

}  // namespace simd
