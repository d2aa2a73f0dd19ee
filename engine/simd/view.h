// Hides packing and element types from the algorithms, which see runs of pixels as vectors of fp32 channels.
#pragma once

#include <type_traits>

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

// The element that a kernel made for `element` reads and writes itself. Halves without instructions take too much code.
constexpr Index inline_element(Index element) {
  return element == kBf16 || (element == kFp16 && kConvertsHalves) ? element : Index{kFp32};
}
template <class Stored>
using Inline = std::conditional_t<std::is_same_v<Stored, Half> && !kConvertsHalves, float, Stored>;

// Calls `function` with a value of the type of `inline_element(element)`.
template <class F>
ALWAYS_INLINE auto with_inline_type(Index element, const F& function) {
  if (element == kBf16) return function(Brain{});
  return element == kFp16 ? function(Inline<Half>{}) : function(float{});
}

// Convert `count` contiguous values, and touch no others.
void widen(Index element, const void* from, Index count, float* to);
void narrow(Index element, const float* from, Index count, void* to, float scale = 1);

template <class Stored>
void fill(Stored* to, Index vectors, Vec value) {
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
  explicit View(const ViewSpec& spec) : View(nullptr, spec) {}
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

  // Whether a kernel can take all the pixels where they lie, as consecutive vectors of its inline type.
  bool is_inline() const { return element == inline_element(element) && pack == kLanes && pixel_stride == kLanes; }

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

  // The same for a `compute` that can store any inline type, and never reads what it has stored.
  template <class F>
  void produce_inline(Index channel, Index lanes, Index pixel, Index total, const F& compute) const {
    if (!is_inline() || !holds_vector(channel, lanes)) return produce(channel, lanes, pixel, total, compute);
    with_inline_type(element,
                     [&](auto type) { compute(reinterpret_cast<decltype(type)*>(address(channel, pixel)), 0, total); });
  }
};

}  // namespace simd
