// Lines that already lie as whole vectors, so that softmax and normalisation can read them in place.
#pragma once

#include "view.h"

namespace simd {

constexpr Index kBatch = 8, kShortStrip = 16;  // so many strips come together, if they have at most so many vectors

// One row of a matrix, the packed channels of one pixel, or a plane of packed channels with one line in each lane.
template <class Stored>
class Strip {
 public:
  // How many the tensor has.
  static Index count(const Lines& spec) { return spec.pack > 1 ? spec.inner : spec.outer; }

  Strip() = default;
  Strip(const Lines& spec, const Context& context, Index index)
      : is_plane_(spec.pack <= 1 && spec.inner > 1),
        index_(index),
        stride_(spec.pack > 1 ? spec.inner * kLanes : kLanes),
        vectors_(is_plane_ ? spec.length : divide_up(spec.length, kLanes)),
        last_((vectors_ - 1) * stride_) {
    const Index first = index * (spec.pack > 1 ? kLanes : spec.length * spec.inner);
    const int spare = is_plane_ ? 0 : int(vectors_ * kLanes - spec.length);
    const Vec lanes = each_lane([](int lane) { return float(lane); });
    x_ = context.at<Stored>(spec.x) + first;
    y_ = context.at<Stored>(spec.y) + first;
    // A row's last vector overlaps the one before it. That of packed channels ends in padding.
    if (spec.pack <= 1) last_ -= spare;
    counted_ = spec.pack > 1 ? lanes < float(kLanes - spare) : lanes >= float(spare);
  }

  Index vectors() const { return vectors_; }
  // Which of all the lines a lane has.
  Index line(Index lane) const { return is_plane_ ? index_ * kLanes + lane : index_; }

  // Combines `function(value, i)` of each vector i. Each lane of the result has its line's.
  template <class F, class Combine>
  ALWAYS_INLINE Vec accumulate(float neutral, const F& function, const Combine& combine) const {
    const Index whole = vectors_ - 1;
    const auto term = [&](Index i) INLINE_LAMBDA { return function(load(x_ + i * stride_), i); };
    const Vec last = function(load(x_ + last_), whole);
    Vec even = counted_ ? last : splat(neutral), odd = whole % 2 ? term(whole - 1) : splat(neutral);
    for (Index i = 0; i + 1 < whole; i += 2) {
      even = combine(even, term(i));
      odd = combine(odd, term(i + 1));
    }
    return is_plane_ ? combine(even, odd) : fold_lanes(combine(even, odd), combine);
  }

  template <class F>
  ALWAYS_INLINE Vec sum_of(const F& function) const {
    return accumulate(0, [&](Vec x, Index) INLINE_LAMBDA { return function(x); }, [](Vec a, Vec b) { return a + b; });
  }

  // Writes `function(value, i, offset)` of each vector i, which lies `offset` elements after the first.
  template <class F>
  ALWAYS_INLINE void transform(const F& function) const {
    const Strip strip = *this;  // a copy stays in registers while values are stored
    for (Index i = 0, at = 0; i + 1 < strip.vectors_; ++i, at += strip.stride_) {
      store(strip.y_ + at, function(load(strip.x_ + at), i, at));
    }
    store(strip.y_ + strip.last_, function(load(strip.x_ + strip.last_), strip.vectors_ - 1, strip.last_));
  }

 private:
  bool is_plane_;
  Index index_, stride_, vectors_, last_;
  const Stored* x_;
  Stored* y_;
  Ints counted_;  // the lanes of the last vector that belong to the line, and to no other vector
};

// Calls `function(strips, count)` until all strips are done. The blobs are floats of one element.
// Short strips come several at a time: each is one chain of dependent steps, which only overlap if they take turns.
template <class F>
void for_strips(const Lines& spec, const Context& context, const F& function) {
  const auto of_type = [&](auto type) {
    using Typed = Strip<decltype(type)>;
    context.ranges(Typed::count(spec), [&](Index begin, Index end, int) {
      Typed strips[kBatch];
      const Index most = Typed(spec, context, begin).vectors() <= kShortStrip ? kBatch : 1;
      for (Index first = begin; first < end; first += most) {
        const Index count = min(most, end - first);
        for (Index i = 0; i < count; ++i) strips[i] = Typed(spec, context, first + i);
        function(strips, count);
      }
    });
  };
  spec.x_element == kFp32 ? of_type(float{}) : spec.x_element == kFp16 ? of_type(Half{}) : of_type(Brain{});
}

}  // namespace simd
