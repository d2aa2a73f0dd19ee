// Where sums of products go: through the epilogue into the output.
#pragma once

#include "view.h"

namespace simd {

// The part of an epilogue that is applied while the sums are in registers, and where they are then stored.
// Each pointer is that of block 0 and pixel 0.
struct Outlet {
  float* y = nullptr;
  const float *residual = nullptr, *scale = nullptr, *bias = nullptr;  // `residual` has the strides of `y`
  Index block_stride = 0, pixel_stride = kLanes;
  float slope = 1, low = -kInfinity, high = kInfinity;
  bool leaky = false, floored = false, capped = false;

  // Finishes kBlocks × kPixels sums.
  template <int kBlocks, int kPixels>
  ALWAYS_INLINE void put(Vec (&sums)[kBlocks][kPixels], Index block, Index pixel) const {
    const Index across = block_stride, along = pixel_stride, first = block * across + pixel * along;
    const auto each = [&](auto step) INLINE_LAMBDA {
      UNROLL for (int n = 0; n < kBlocks; ++n) {
        UNROLL for (int m = 0; m < kPixels; ++m) step(sums[n][m], (block + n) * kLanes, n * across + m * along);
      }
    };
    if (scale) each([&](Vec& sum, Index channel, Index) INLINE_LAMBDA { sum *= load(scale + channel); });
    if (bias) each([&](Vec& sum, Index channel, Index) INLINE_LAMBDA { sum += load(bias + channel); });
    if (residual) each([&](Vec& sum, Index, Index at) INLINE_LAMBDA { sum += load(residual + first + at); });
    if (leaky) each([&](Vec& sum, Index, Index) INLINE_LAMBDA { sum = at_least(sum, sum * slope); });
    if (floored) each([&](Vec& sum, Index, Index) INLINE_LAMBDA { sum = at_least(sum, splat(low)); });
    if (capped) each([&](Vec& sum, Index, Index) INLINE_LAMBDA { sum = at_most(sum, splat(high)); });
    float* const to = y + first;
    each([&](Vec& sum, Index, Index at) INLINE_LAMBDA { store(to + at, sum); });
  }
};

// A run of output channels. `block` counts vectors of weights and biases, in which each group starts afresh.
struct Channels {
  Index block, first, count;

  Index blocks() const { return divide_up(count, kLanes); }
  Channels part(Index from, Index blocks) const {
    return {block + from, first + from * kLanes, min(blocks * kLanes, count - from * kLanes)};
  }
};

class Sink {
 public:
  // `width` is the length of the result's rows.
  Sink(const Context& context, const Epilogue& epilogue, Index width);

  // Whether `outlet` can do without a buffer.
  bool is_direct(const Channels& channels) const;
  // Leads to the output itself if that is direct, and otherwise to `buffer`, as [block][count] vectors.
  Outlet outlet(const Channels& channels, Index pixel, Index count, float* buffer) const;
  // Does what is left, once `count` pixels have gone through the outlet.
  void finish(const Outlet& outlet, const Channels& channels, Index pixel, Index count) const;
  // All of it, for one block of raw sums, which are overwritten.
  void put(float* sums, const Channels& channels, Index pixel, Index count) const;

  void scale_by(const float* scales) { early_.scale = scales; }

 private:
  bool absorb(const Function& function);
  void finish_block(float* values, bool stored, const Channels& block, Index pixel, Index count) const;

  View y_, residual_;
  Outlet early_;
  Function activation_, after_;  // what the outlet leaves undone
  Index width_, row_step_, residual_row_step_;
  float requantize_;
  bool fuses_residual_ = false, has_late_steps_;
};

}  // namespace simd
