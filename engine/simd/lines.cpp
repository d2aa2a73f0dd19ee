// Reductions, softmax and normalisation: all work along the middle axis of [outer, length, inner], in fp32.
#include "maths.h"
#include "strip.h"

namespace simd {
namespace {

enum Reducer { kSum, kMax, kMin, kProduct };

constexpr Index kHeld = 4096;

// One vector's worth of neighbouring lines. Where `inner` divides a vector, the lines are read as contiguous
// values, each going round several lanes, and the lanes of a line are folded together at the end. Short rows of a
// matrix are transposed instead, so that each has one lane, and so are lines that run across packed channels.
class Bundle {
 public:
  static Index count(const Lines& spec) {
    return has_short_rows(spec) ? divide_up(spec.outer, kLanes) : spec.outer * divide_up(spec.inner, kLanes);
  }

  Bundle(const Lines& spec, const Context& context, Index index, Index y_length)
      : across_(spec.pack > 1),
        folded_(kLanes % spec.inner == 0 && !has_short_rows(spec) && !across_),
        inner_(spec.inner),
        side_by_side_(has_short_rows(spec) ? spec.outer : spec.inner),
        outer_(index / divide_up(side_by_side_, kLanes)),
        column_(index % divide_up(side_by_side_, kLanes) * kLanes),
        lanes_(min(kLanes, side_by_side_ - column_)),
        values_(spec.length * (folded_ ? inner_ : kLanes)),
        x_(view(spec, context.at(spec.x), spec.x_element, spec.length)),
        y_(view(spec, context.at(spec.y), spec.y_element, y_length)) {}

  // Reads the lines once for all later passes, if they fit into the first cache.
  bool hold() {
    if (values_ > kHeld) return false;
    gather(held_, 0, values_);
    return is_held_ = true;
  }

  // Replaces each held value with `function` of it.
  template <class F>
  void update(const F& function) {
    map(function, held_, divide_up(values_, kLanes), held_);
  }

  // Which of all the lines a lane has.
  Index line(Index lane) const { return outer_ * inner_ + (folded_ ? lane % inner_ : column_ + lane); }

  // Combines the values as `prepare(from, vectors, to)` gives them. Each lane of the result has its line's.
  template <class Prepare, class Combine>
  Vec accumulate(float neutral, const Prepare& prepare, const Combine& combine) const {
    Vec total = splat(neutral);
    for_runs([&](const float* from, float* buffer, Index, Index count) {
      const Index vectors = count / kLanes;
      from = prepare(from, divide_up(count, kLanes), buffer);
      Vec even = splat(neutral), odd = vectors % 2 ? load(from + (vectors - 1) * kLanes) : even;
      if (count % kLanes) {
        const Vec lanes = each_lane([](int lane) { return float(lane); });
        even = lanes < float(count % kLanes) ? load(from + vectors * kLanes) : even;
      }
      for (Index i = 0; i + 1 < vectors; i += 2) {
        even = combine(even, load(from + i * kLanes));
        odd = combine(odd, load(from + (i + 1) * kLanes));
      }
      total = combine(total, combine(even, odd));
    });
    return folded_ ? fold_lanes(total, combine, int(inner_)) : total;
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
      scatter(buffer, first, count);
    });
  }

  void write_results(const float* results) const { narrow(y_.element, results, lanes_, y_.address(column_, 0)); }

 private:
  static bool has_short_rows(const Lines& spec) {
    const bool fills_lanes = spec.outer >= 4 * kLanes;
    return spec.inner == 1 && spec.outer > 1 && spec.length <= (fills_lanes ? 256 : 4 * kLanes);
  }

  // Its channels are the lines around this bundle, or else the packed channels that the lines run across.
  View view(const Lines& spec, char* data, Index element, Index length) const {
    if (across_ && length > 1) return View(data, {{}, element, length, spec.pack, inner_ * spec.pack, spec.pack});
    return View(data, {{}, element, side_by_side_, inner_, length, inner_}).shifted(outer_ * length * inner_);
  }

  static void transpose_square(float* values) {
    Vec square[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(values + i * kLanes);
    transpose(square);
    UNROLL for (int i = 0; i < kLanes; ++i) store(values + i * kLanes, square[i]);
  }

  // These two move `count` of the bundle's values, from `first` on.
  void gather(float* to, Index first, Index count) const {
    if (folded_) return widen(x_.element, x_.shifted(first).data, count, to);
    if (!across_) return x_.copy_to(to, column_, lanes_, first / kLanes, count / kLanes);
    for (Index channel = first / kLanes; channel * kLanes < first + count; channel += kLanes, to += kLanes * kLanes) {
      x_.copy_to(to, channel, x_.lanes_from(channel), column_, lanes_);
      transpose_square(to);
    }
  }

  void scatter(float* from, Index first, Index count) const {
    if (folded_) return narrow(y_.element, from, count, y_.shifted(first).data);
    if (!across_) return y_.write(from, column_, lanes_, first / kLanes, count / kLanes);
    for (Index channel = first / kLanes; channel * kLanes < first + count; channel += kLanes, from += kLanes * kLanes) {
      transpose_square(from);
      y_.write(from, channel, y_.lanes_from(channel), column_, lanes_);
    }
  }

  template <class F>
  static const float* map(const F& function, const float* from, Index vectors, float* to) {
    for (Index i = 0; i < vectors * kLanes; i += kLanes) store(to + i, function(load(from + i)));
    return to;
  }

  template <class F>
  void for_runs(const F& function) const {
    Buffer buffer;
    for (Index first = 0; first < values_; first += kRun * kLanes) {
      const Index count = min(kRun * kLanes, values_ - first);
      const float* from = buffer;
      if (is_held_) {
        from = held_ + first;
      } else if (folded_ && x_.element == kFp32 && count % kLanes == 0) {
        from = reinterpret_cast<const float*>(x_.data) + first;
      } else {
        gather(buffer, first, count);
      }
      function(from, buffer, first, count);
    }
  }

  const bool across_, folded_;
  const Index inner_, side_by_side_, outer_, column_, lanes_, values_;
  const View x_, y_;
  bool is_held_ = false;
  alignas(kCacheLine) float held_[kHeld];
};

template <class F>
void for_bundles(const Lines& spec, const Context& context, Index y_length, const F& function) {
  context.ranges(Bundle::count(spec), [&](Index begin, Index end, int) {
    for (Index index = begin; index < end; ++index) {
      Bundle bundle(spec, context, index, y_length);
      function(bundle);
    }
  });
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

void softmax_of(Bundle& bundle) {
  const bool held = bundle.hold();
  const Vec highest = reduced(bundle, kMax);
  const auto weight = [=](Vec x) { return saturating_exp(x - highest); };
  if (held) bundle.update(weight);
  const Vec scale = 1.0f / (held ? reduced(bundle, kSum) : bundle.sum_of(weight));
  bundle.transform([=](Vec x) { return (held ? x : weight(x)) * scale; });
}

// A NaN may be passed over as the highest value, since it reaches the sum anyway.
template <class Stored>
void softmax_of(const Strip<Stored>* strips, Index count) {
  constexpr Index kVectors = max(kHeld / kLanes, kBatch * kShortStrip);
  Vec weights[kVectors], highest[kBatch], totals[kBatch];
  const Index vectors = strips[0].vectors();
  const bool held = vectors <= kVectors;
  const auto weight = [&](Index n, Vec x, Index i) INLINE_LAMBDA {
    return weights[held ? n * vectors + i : 0] = saturating_exp(x - highest[n]);
  };
  for (Index n = 0; n < count; ++n) {
    highest[n] =
        strips[n].accumulate(-kInfinity, [](Vec x, Index) { return x; }, [](Vec a, Vec b) { return at_least(a, b); });
  }
  for (Index n = 0; n < count; ++n) {
    totals[n] = strips[n].accumulate(
        0, [&](Vec x, Index i) INLINE_LAMBDA { return weight(n, x, i); }, [](Vec a, Vec b) { return a + b; });
  }
  for (Index n = 0; n < count; ++n) {
    const Vec scale = 1.0f / totals[n];
    strips[n].transform([&](Vec x, Index i, Index)
                            INLINE_LAMBDA { return (held ? weights[n * vectors + i] : weight(n, x, i)) * scale; });
  }
}

class Normalizer {
 public:
  Normalizer(const Lines& spec, Scratch& scratch)
      : spec_(spec),
        means_(scratch.shared(spec.shared > 1 ? spec.lines * sizeof(float) : 0)),
        variances_(scratch.shared(spec.shared > 1 ? spec.lines * sizeof(float) : 0)) {}

  void run(const Context& context) const {
    if (spec_.strips) {
      normalize(context, [&](const auto& function) { for_strips(spec_, context, function); });
    } else {
      normalize(context, [&](const auto& function) {
        for_bundles(spec_, context, spec_.length, [&](Bundle& bundle) { function(&bundle, 1); });
      });
    }
  }

 private:
  struct Moments {
    Vec mean, variance;
  };

  // `for_each(function)` calls `function(some, count)` with all the strips, or with all the bundles.
  template <class ForEach>
  void normalize(const Context& context, const ForEach& for_each) const {
    float *means = context.at<float>(means_), *variances = context.at<float>(variances_);
    for_each([&](auto* some, Index count) {
      Moments found[kBatch];
      for (Index n = 0; n < count; ++n) found[n] = moments(some[n]);
      for (Index n = 0; n < count && spec_.shared == 1; ++n) apply(context, some[n], found[n]);
      for (Index n = 0; n < count && spec_.shared > 1; ++n) {
        for (int lane = 0; lane < kLanes; ++lane) {
          const Index line = some[n].line(lane);
          if (line < spec_.lines) means[line] = found[n].mean[lane], variances[line] = found[n].variance[lane];
        }
      }
    });
    if (spec_.shared == 1) return;
    for (Index line = 0; line < spec_.lines; line += spec_.shared) pool(means + line, variances + line);
    for_each([&](auto* some, Index count) {
      for (Index n = 0; n < count; ++n)
        apply(context, some[n], {of_lines(some[n], means), of_lines(some[n], variances)});
    });
  }

  // Each lane gets its line's entry of `values`.
  template <class Some>
  Vec of_lines(const Some& lines, const float* values) const {
    return each_lane([&](int lane) { return values[min(lines.line(lane), spec_.lines - 1)]; });
  }

  template <class Some>
  ALWAYS_INLINE Moments moments(Some& lines) const {
    if constexpr (std::is_same_v<Some, Bundle>) lines.hold();
    const Vec mean = spec_.center ? lines.sum_of([](Vec x) { return x; }) / float(spec_.length) : Vec{};
    return {mean, lines.sum_of([=](Vec x) { return (x - mean) * (x - mean); }) / float(spec_.length)};
  }

  Vec scale_of(const Moments& moments) const { return 1.0f / square_root(moments.variance + float(spec_.epsilon)); }

  void apply(const Context&, const Bundle& bundle, const Moments& moments) const {
    const Vec mean = moments.mean, scale = scale_of(moments);
    bundle.transform([=](Vec x) { return (x - mean) * scale; });
  }

  template <class Stored>
  ALWAYS_INLINE void apply(const Context& context, const Strip<Stored>& strip, const Moments& moments) const {
    const Vec mean = moments.mean, scale = scale_of(moments);
    const float *gamma = context.at<float>(spec_.gamma), *beta = context.at<float>(spec_.beta);
    if (spec_.per_line) {
      const Vec factor = gamma ? of_lines(strip, gamma) : splat(1), shift = beta ? of_lines(strip, beta) : Vec{};
      return strip.transform([=](Vec x, Index, Index) { return (x - mean) * scale * factor + shift; });
    }
    strip.transform([=](Vec x, Index, Index at) {
      return (x - mean) * scale * (gamma ? load(gamma + at) : splat(1)) + (beta ? load(beta + at) : Vec{});
    });
  }

  // The variance of several equal lines is the mean of their variances, plus the variance of their means.
  void pool(float* means, float* variances) const {
    const Index count = spec_.shared;
    double mean = 0, variance = 0;
    for (Index i = 0; i < count; ++i) mean += means[i] / double(count);
    for (Index i = 0; i < count; ++i)
      variance += (variances[i] + (means[i] - mean) * (means[i] - mean)) / double(count);
    for (Index i = 0; i < count; ++i) means[i] = float(mean), variances[i] = float(variance);
  }

  const Lines& spec_;
  const Area means_, variances_;
};

}  // namespace

Index reduce(const Command& command, const Context* context) {
  if (!context) return 0;
  const Lines& spec = command.lines;
  for_bundles(spec, *context, 1, [&](const Bundle& bundle) {
    float results[kLanes];
    store(results, reduced(bundle, spec.reducer, spec.before));
    apply(spec.after, results, 1, results);
    store(results, load(results) * float(spec.scale));
    bundle.write_results(results);
  });
  return 0;
}

Index softmax(const Command& command, const Context* context) {
  if (!context) return 0;
  if (command.lines.strips) {
    for_strips(command.lines, *context, [](const auto* strips, Index count) { softmax_of(strips, count); });
  } else {
    for_bundles(command.lines, *context, command.lines.length, [](Bundle& bundle) { softmax_of(bundle); });
  }
  return 0;
}

Index normalize(const Command& command, const Context* context) {
  return execute<Normalizer>(command.lines, command, context);
}

}  // namespace simd
