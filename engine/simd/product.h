// The register-tiled matrix product under every convolution, dense layer and matrix multiplication.
#pragma once

#include "sink.h"

namespace simd {

constexpr Index word_bytes(Index arithmetic) { return arithmetic == kHalves ? 2 : 4; }
constexpr Index word_channels(Index arithmetic) { return arithmetic <= kHalves ? 1 : arithmetic <= kPairs ? 2 : 4; }
// The element that a product can store besides fp32.
constexpr Index narrow_element(Index arithmetic, Index weight_element) {
  return arithmetic == kFloats || arithmetic == kBrains ? weight_element : Index{kFp32};
}

// Vectors run along the output channels, and input words are broadcast. Word k of pixel p lies at
// x + pixels[p] + steps[k], so one kernel reads any packing, stride and dilation where it lies. Each of the first
// `quads` steps stands for four consecutive words, and each of the `singles` after them for one.
// Under `kVectors` nothing is broadcast: a block is one output channel, whose lanes are left to be summed.
struct Product {
  const char* x;
  const Index *pixels, *steps;
  Index quads, singles;
  const char* weights;  // [block][word][lane]
  const int32_t* starts;
  Index arithmetic, weight_element;

  Index block_bytes() const {
    if (arithmetic == kVectors) return singles * kVectorBytes;
    return (4 * quads + singles) * word_channels(arithmetic) * element_bytes(weight_element) * kLanes;
  }

  // Integer sums leave an outlet without `scale` as their bits.
  void run(Index count, Index blocks, const Outlet& outlet) const;
  // The first of the `count` pixels is the sink's `pixel`.
  void run(Index count, const Channels& channels, const Sink& sink, Index pixel) const;
  // The same under `kVectors`, for less than a vector of channels. `weights` are those of these channels.
  void run_narrow(Index count, const Channels& channels, const Sink& sink, Index pixel) const;
};

// Rounds `count` vectors to bfloat16 and joins each two into one, as weights for `kBrains`. `to` may be `from`.
inline void pair_up(const float* from, Index count, float* to) {
  for (Index i = 0; i < count; i += 2) {
    const Vec second = i + 1 < count ? load(from + (i + 1) * kLanes) : Vec{};
    store_as(to + i / 2 * kLanes, brain_pairs(load(from + i * kLanes), second));
  }
}

// The steps of `words` consecutive words.
inline void consecutive_steps(Index* steps, Index words, Index bytes) {
  for (Index word = 0; word < words; word += word + 4 <= words - words % 4 ? 4 : 1) *steps++ = word * bytes;
}

}  // namespace simd
