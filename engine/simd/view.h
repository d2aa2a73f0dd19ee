// Hides packing and element types from the algorithms, which see runs of pixels as vectors of fp32 channels.
#pragma once

#include "context.h"

namespace simd {

// How many vectors a buffer on the stack holds.
constexpr Index kRun = 96;

struct Buffer {
  alignas(kCacheLine) float values[kRun * kLanes];
  operator float*() { return values; }
};

constexpr Index element_bytes(Index element) {
  return element == kFp32 || element == kInt32 ? 4 : element == kInt8 || element == kRawInt8 ? 1 : 2;
}

// Convert `count` contiguous values, and touch no others.
void widen(Index element, const void* from, Index count, float* to);
void narrow(Index element, const float* from, Index count, void* to, float scale = 1);

inline void fill(float* to, Index vectors, Vec value) {
  for (Index i = 0; i < vectors; ++i) store(to + i * kLanes, value);
}

// Padding lanes may hold anything, NaN included: no kernel lets them into a result.
struct View {
  char* data;
  Index element, channels, pack, group_stride, pixel_stride;

  View(char* data, const ViewSpec& spec)
      : data(data),
        element(spec.element),
        channels(spec.channels),
        pack(spec.pack),
        group_stride(spec.group_stride),
        pixel_stride(spec.pixel_stride) {}
  View(const Context& context, const ViewSpec& spec) : View(context.at(spec.at), spec) {}

  View shifted(Index elements) const {
    View result = *this;
    result.data += elements * element_bytes(element);
    return result;
  }

  Index blocks() const { return divide_up(channels, kLanes); }
  Index lanes_from(Index channel) const { return min(kLanes, channels - channel); }
  Index lane_of(Index channel) const { return pack == kLanes ? channel & (kLanes - 1) : channel % pack; }

  char* address(Index channel, Index pixel) const {
    const Index group = pack == kLanes ? channel / kLanes : channel / pack;
    return data + (group * group_stride + pixel * pixel_stride + channel - group * pack) * element_bytes(element);
  }

  // Whether a whole vector at `channel` covers those `lanes` and nothing else but padding.
  bool holds_vector(Index channel, Index lanes) const {
    return lane_of(channel) + kLanes <= pack && (lanes == kLanes || channel + lanes == channels);
  }

  // The pixels themselves, if they already lie as consecutive fp32 vectors; else null.
  float* in_place(Index channel, Index lanes, Index pixel) const {
    const bool fits = element == kFp32 && pixel_stride == kLanes && holds_vector(channel, lanes);
    return fits ? reinterpret_cast<float*>(address(channel, pixel)) : nullptr;
  }

  // Each of these takes `lanes` channels of `count` pixels. The other lanes of the vectors mean nothing.
  void copy_to(float* to, Index channel, Index lanes, Index pixel, Index count) const;
  void write(const float* from, Index channel, Index lanes, Index pixel, Index count, float scale = 1) const;

  const float* read(float* buffer, Index channel, Index lanes, Index pixel, Index count) const {
    if (const float* values = in_place(channel, lanes, pixel)) return values;
    copy_to(buffer, channel, lanes, pixel, count);
    return buffer;
  }

  // Has `compute(values, first, count)` make `total` pixels from `pixel` on, in runs, and stores them.
  template <class F>
  void produce(Index channel, Index lanes, Index pixel, Index total, const F& compute) const {
    Buffer buffer;
    for (Index first = 0; first < total; first += kRun) {
      const Index count = min(kRun, total - first);
      float* values = in_place(channel, lanes, pixel + first);
      compute(values ? values : buffer.values, first, count);
      if (!values) write(buffer, channel, lanes, pixel + first, count);
    }
  }
};

}  // namespace simd
