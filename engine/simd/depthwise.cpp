// Depthwise convolution. int8 is summed in floats too, which is exact up to 1,040 taps.
#include "sink.h"

namespace simd {
namespace {

constexpr int kMaxPixels = 8;

// Some rows of one vector of channels. Output (0, 0) has its first tap at (`top`, `left`) of `x`.
struct Band {
  const Convolution& spec;
  const void* x;
  const float* weights;
  const float* starts;  // of sums in half, or null
  Index height, width, top, left, rows;
  Outlet outlet;
};

using Tiles = void (*)(const Band&, Index column, Index count);

// For a row of kTaps neighbouring taps. Up to kTaps / 2 cells on each side may lie outside, and count as zero.
template <class Stored, int kTaps, int kStride, int kPixels>
void sliding_tiles(const Band& band, Index first, Index count) {
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  const Index width = band.width, output_width = band.spec.columns.output;
  for (Index row = 0; row < band.rows; ++row) {
    const Index top = band.top + row * band.spec.rows.stride;
    const Index begin = max(0, -top), end = min(band.spec.rows.kernel, band.height - top);
    for (Index column = first; column < first + count * kPixels; column += kPixels) {
      const Index left = band.left + column * kStride;
      Vec sums[1][kPixels] = {};
      for (Index tap_row = begin; tap_row < end; ++tap_row) {
        const Stored* x = static_cast<const Stored*>(band.x) + ((top + tap_row) * width + left) * kLanes;
        Vec weights[kTaps];
        UNROLL for (int k = 0; k < kTaps; ++k) weights[k] = load(band.weights + (tap_row * kTaps + k) * kLanes);
        UNROLL for (int j = 0; j < kSpan; ++j) {
          if (j < kTaps / 2 && left + j < 0) continue;
          if (j >= kSpan - kTaps / 2 && left + j >= width) continue;
          const Vec cell = load(x + j * kLanes);
          UNROLL for (int k = 0; k < kTaps; ++k) {
            const int m = (j - k) / kStride;
            if (j >= k && (j - k) % kStride == 0 && m < kPixels) sums[0][m] = add_product(sums[0][m], cell, weights[k]);
          }
        }
      }
      band.outlet.template put<Stored>(sums, 0, row * output_width + column);
    }
  }
}

// For any window, on a band that holds its padding.
template <bool kHalf, int kPixels>
void general_tiles(const Band& band, Index first, Index count) {
  const Axis rows = band.spec.rows, columns = band.spec.columns;
  for (Index row = 0; row < band.rows; ++row) {
    for (Index column = first; column < first + count * kPixels; column += kPixels) {
      Vec sums[1][kPixels] = {};
      Halves half_sums[kPixels] = {};
      if (kHalf && band.starts) {
        UNROLL for (int m = 0; m < kPixels; ++m) half_sums[m] = to_halves(load(band.starts), load(band.starts));
      }
      const float* weight = band.weights;
      for (Index i = 0; i < rows.kernel; ++i) {
        const float* x = static_cast<const float*>(band.x) +
                         ((row * rows.stride + i * rows.dilation) * band.width + column * columns.stride) * kLanes;
        for (Index j = 0; j < columns.kernel; ++j, weight += kLanes, x += columns.dilation * kLanes) {
          UNROLL for (int m = 0; m < kPixels; ++m) {
            const Vec cell = load(x + m * columns.stride * kLanes), tap = load(weight);
            if constexpr (!kHalf) {
              sums[0][m] += cell * tap;
            } else if (m % kHalfSpan == 0) {
              const Vec second = load(x + min(m + 1, kPixels - 1) * columns.stride * kLanes);
              half_sums[m] = add_half_product(half_sums[m], to_halves(cell, second), to_halves(tap, tap));
            }
          }
        }
      }
      if constexpr (kHalf) {
        UNROLL for (int m = 0; m < kPixels; ++m) sums[0][m] = to_floats(half_sums[m - m % kHalfSpan], m % kHalfSpan);
      }
      band.outlet.put(sums, 0, row * columns.output + column);
    }
  }
}

template <class Stored, int kTaps, int kStride, int... kLess>
constexpr Tiles kSliding[] = {sliding_tiles<Stored, kTaps, kStride, kLess + 1>...};

bool slides(const Convolution& spec) {
  const Axis& columns = spec.columns;
  const bool dense = spec.rows.dilation == 1 && columns.dilation == 1 && columns.stride <= 2;
  return spec.arithmetic != kHalves && dense && (columns.kernel == 3 || columns.kernel == 5);
}

template <class Stored, int... kLess>
const Tiles* sliding_kernels(const Axis& columns, std::integer_sequence<int, kLess...>) {
  if (columns.kernel == 3)
    return columns.stride == 1 ? kSliding<Stored, 3, 1, kLess...> : kSliding<Stored, 3, 2, kLess...>;
  return columns.stride == 1 ? kSliding<Stored, 5, 1, kLess...> : kSliding<Stored, 5, 2, kLess...>;
}

class Depthwise {
 public:
  Depthwise(const Convolution& spec, Scratch& scratch)
      : spec_(spec),
        taps_(spec.rows.kernel * spec.columns.kernel),
        band_width_(span(spec.columns, spec.columns.output)) {
    const Index right = band_width_ - spec.columns.pad - spec.columns.input;
    // Zero padding no wider than half a window is left to the sliding kernels.
    padded_ = !slides(spec) || spec.pad_value != 0 || max(spec.columns.pad, right) > spec.columns.kernel / 2;
    in_place_ = !padded_ && View(spec.x).is_inline();
    if (slides(spec)) {
      sliding_ = with_inline_type(in_place_ ? spec.x.element : Index{kFp32}, [&](auto type) {
        return sliding_kernels<decltype(type)>(spec.columns, std::make_integer_sequence<int, kMaxPixels>());
      });
    }
    const ViewSpec& y = spec.epilogue.y;
    // The size may not depend on which elements are inline, as it is the same for all builds of one width.
    if (padded_ || spec.x.element != kFp32 || !in_place_) {
      band_ =
          scratch.per_thread(span(spec.rows, spec.block_rows) * max(band_width_, spec.columns.input) * kVectorBytes);
    }
    if (y.element != kFp32 || y.pack != kLanes || spec.epilogue.row_step) {
      sums_ = scratch.per_thread(spec.block_rows * spec.columns.output * kVectorBytes);
    }
    if (spec.weight_element != kFp32) weights_ = scratch.per_thread(taps_ * kVectorBytes);
  }

  void run(const Context& context) const {
    const View x(context, spec_.x);
    const Sink sink(context, spec_.epilogue, spec_.columns.output, in_place_ ? x.element : Index{kFp32});
    context.planes(x.blocks(), spec_.rows.output, spec_.columns.output,
                   [&](Index block, Index row, Index end, int thread) {
                     for (; row < end; row += spec_.block_rows)
                       convolve(context, x, sink, block, row, min(spec_.block_rows, end - row), thread);
                   });
  }

 private:
  void convolve(const Context& context, const View& x, const Sink& sink, Index block, Index row, Index rows,
                int thread) const {
    const Channels channels{block, block * kLanes, x.lanes_from(block * kLanes)};
    const Index width = spec_.columns.output, pixel = row * width;
    Band band{spec_,
              in_place_ ? x.address(channels.first, 0) : nullptr,
              weights_of(context, block, thread),
              spec_.starts.region ? context.at<float>(spec_.starts) + block * kLanes : nullptr,
              spec_.rows.input,
              spec_.columns.input,
              row * spec_.rows.stride - spec_.rows.pad,
              -spec_.columns.pad,
              rows,
              sink.outlet(channels, pixel, rows * width, context.at<float>(sums_, thread))};
    if (padded_) {
      stage_padded(x, channels, band, context.at<float>(band_, thread));
    } else if (!band.x) {
      stage(x, channels, band, context.at<float>(band_, thread));
    }
    if (sliding_) {
      const Index count = divide_up(width, kMaxPixels), size = width / count, larger = width % count;
      if (larger) sliding_[size](band, 0, larger);
      sliding_[size - 1](band, larger * (size + 1), count - larger);
    } else {
      const bool half = spec_.arithmetic == kHalves;
      (half ? general_tiles<true, 4> : general_tiles<false, 4>)(band, 0, width / 4);
      (half ? general_tiles<true, 1> : general_tiles<false, 1>)(band, width / 4 * 4, width % 4);
    }
    sink.finish(band.outlet, channels, pixel, rows * width);
  }

  const float* weights_of(const Context& context, Index block, int thread) const {
    const char* stored = context.at(spec_.weights) + block * taps_ * kLanes * element_bytes(spec_.weight_element);
    if (spec_.weight_element == kFp32) return reinterpret_cast<const float*>(stored);
    widen(spec_.weight_element, stored, taps_ * kLanes, context.at<float>(weights_, thread));
    return context.at<float>(weights_, thread);
  }

  // Converts the rows that the band reads.
  void stage(const View& x, const Channels& channels, Band& band, float* to) const {
    const Index first = clamp(band.top, 0, band.height);
    const Index last = clamp(band.top + span(spec_.rows, band.rows), first, band.height);
    if (first < last) x.copy_to(to, channels.first, channels.count, first * band.width, (last - first) * band.width);
    band.x = to;
    band.height = last - first;
    band.top -= first;
  }

  void stage_padded(const View& x, const Channels& channels, Band& band, float* to) const {
    const Index rows = span(spec_.rows, band.rows);
    const Index first = clamp(-band.left, 0, band_width_), last = clamp(band.width - band.left, first, band_width_);
    const Vec padding = splat(float(spec_.pad_value));
    band.x = to;
    for (Index row = band.top; row < band.top + rows; ++row, to += band_width_ * kLanes) {
      if (row < 0 || row >= band.height || first == last) {
        fill(to, band_width_, padding);
        continue;
      }
      fill(to, first, padding);
      x.copy_to(to + first * kLanes, channels.first, channels.count, row * band.width + band.left + first,
                last - first);
      fill(to + last * kLanes, band_width_ - last, padding);
    }
    band.height = rows;
    band.width = band_width_;
    band.top = band.left = 0;
  }

  const Convolution& spec_;
  const Tiles* sliding_ = nullptr;
  const Index taps_, band_width_;
  bool padded_, in_place_;
  Area band_, sums_, weights_;
};

}  // namespace

Index depthwise(const Command& command, const Context* context) {
  return execute<Depthwise>(command.convolution, command, context);
}

}  // namespace simd
