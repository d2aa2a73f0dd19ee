// Where sums of products go: through the epilogue into the output.
#pragma once

#include "view.h"

namespace simd {

// The part of an epilogue that is applied while the sums are in registers, and where they are then stored.
// Each pointer is that of block 0 and pixel 0.
struct Outlet {
  void* y = nullptr;
  const void* residual = nullptr;  // it has the element and the strides of `y`
  const float *scale = nullptr, *bias = nullptr;
  Index block_stride = 0, pixel_stride = kLanes;
  float slope = 1, low = -kInfinity, high = kInfinity;
  bool leaky = false, floored = false, capped = false;
  bool narrow = false;  // whether `y` holds the kernel's 16-bit type, and not floats

  // Finishes kBlocks × kPixels sums.
  template <class Narrow = float, int kBlocks, int kPixels>
  ALWAYS_INLINE void put(Vec (&sums)[kBlocks][kPixels], Index block, Index pixel) const {
    const Index across = block_stride, along = pixel_stride, first = block * across + pixel * along;
    const auto each = [&](auto step) INLINE_LAMBDA {
      UNROLL for (int n = 0; n < kBlocks; ++n) {
        UNROLL for (int m = 0; m < kPixels; ++m) step(sums[n][m], (block + n) * kLanes, n * across + m * along);
      }
    };
    if (scale) each([&](Vec& sum, Index channel, Index) INLINE_LAMBDA { sum *= load(scale + channel); });
    if (bias) each([&](Vec& sum, Index channel, Index) INLINE_LAMBDA { sum += load(bias + channel); });
    const bool is_narrow = !std::is_same_v<Narrow, float> && narrow;
    const auto add = [&](const auto* from) INLINE_LAMBDA {
      each([&](Vec& sum, Index, Index at) INLINE_LAMBDA { sum += load(from + first + at); });
    };
    if (residual) is_narrow ? add(static_cast<const Narrow*>(residual)) : add(static_cast<const float*>(residual));
    if (leaky) each([&](Vec& sum, Index, Index) INLINE_LAMBDA { sum = at_least(sum, sum * slope); });
    if (floored) each([&](Vec& sum, Index, Index) INLINE_LAMBDA { sum = at_least(sum, splat(low)); });
    if (capped) each([&](Vec& sum, Index, Index) INLINE_LAMBDA { sum = at_most(sum, splat(high)); });
    const auto write = [&](auto* to) INLINE_LAMBDA {
      each([&](Vec& sum, Index, Index at) INLINE_LAMBDA { store(to + at, sum); });
    };
    is_narrow ? write(static_cast<Narrow*>(y) + first) : write(static_cast<float*>(y) + first);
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
  // `width` is the length of the result's rows. `narrow` is the element that the kernel can store besides fp32.
  Sink(const Context& context, const Epilogue& epilogue, Index width, Index narrow = kFp32);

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
  void absorb(const Function& function);
  void finish_block(float* values, bool stored, const Channels& block, Index pixel, Index count) const;

  View y_, residual_;
  Outlet early_;
  Function activation_, after_;  // what the outlet leaves undone
  Index width_, row_step_, residual_row_step_;
  float requantize_;
  bool can_store_, fuses_residual_ = false, has_late_steps_;
};

}  // namespace simd
