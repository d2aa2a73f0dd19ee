// Winograd's F(2,3), F(4,3) and F(6,3) for 3×3 convolutions of floats, and the first two, exactly, for int8.
// Products of bfloat16 get F(2,3) alone: the others would magnify the rounding of the transformed values.
#include <type_traits>

#include "product.h"

namespace simd {
namespace {

// The one-dimensional transforms, derived from the points 0, ±p for each p of `kPoints`, and ∞, in that order.
// engine/cpu/winograd.py transforms the weights with the same points.
template <int kTile, bool kInteger>
struct Transform {
  static constexpr int kSize = kTile + 2, kPairCount = kTile / 2;
  static constexpr bool kBalanced = kTile == 4 && !kInteger;  // these points round less than 1 and 2
  static constexpr float kPoints[3] = {kBalanced ? 0.625f : 1, kBalanced ? 1.5f : 2, 0.5f};

  // The coefficient of z^power in the product of (z − p²) over the points, leaving out point `skipped`.
  static constexpr float coefficient(int power, int skipped) {
    float product[4] = {1, 0, 0, 0};
    for (int i = 0; i < kPairCount; ++i) {
      if (i == skipped) continue;
      for (int k = 3; k >= 0; --k) product[k] = (k ? product[k - 1] : 0) - product[k] * kPoints[i] * kPoints[i];
    }
    return product[power];
  }

  // Σ coefficient(k, kSkipped)·d[2k], from k = kPower up. The highest coefficient is 1.
  template <int kSkipped, int kPower = 0>
  static ALWAYS_INLINE Vec combine(const Vec* d) {
    if constexpr (kPower == kPairCount - (kSkipped >= 0)) {
      return d[2 * kPower];
    } else {
      constexpr float factor = coefficient(kPower, kSkipped);
      return d[2 * kPower] * factor + combine<kSkipped, kPower + 1>(d);
    }
  }

  template <int kPair = 0>
  static ALWAYS_INLINE void input(const Vec (&d)[kSize], Vec (&result)[kSize]) {
    if constexpr (kPair == kPairCount) {
      result[0] = combine<-1>(d);
      result[kSize - 1] = combine<-1>(d + 1);
    } else {
      const Vec even = combine<kPair>(d + 2), odd = combine<kPair>(d + 1);
      result[1 + 2 * kPair] = even + odd * kPoints[kPair];
      result[2 + 2 * kPair] = even - odd * kPoints[kPair];
      input<kPair + 1>(d, result);
    }
  }

  // Integer sums wrap around, and are right again once the scale of the weights is divided out.
  using Sum = std::conditional_t<kInteger, Bits, Vec>;
  using Scalar = std::conditional_t<kInteger, uint32_t, float>;

  static ALWAYS_INLINE void output(const Sum (&m)[kSize], Sum (&result)[kTile]) {
    // F(4,3)'s integer weights at ∞ are a quarter of what they should be, so as to fit in 16 bits.
    const Sum last = m[kSize - 1] * Scalar(kInteger && kTile == 4 ? 4 : 1);
    UNROLL for (int pair = 0; pair < kPairCount; ++pair) {
      const Sum even = m[1 + 2 * pair] + m[2 + 2 * pair], odd = m[1 + 2 * pair] - m[2 + 2 * pair];
      Scalar factor = 1;
      UNROLL for (int k = 0; k < kTile; ++k) {
        const Sum term = (k % 2 ? odd : even) * factor;
        result[k] = pair ? term + result[k] : k == 0 ? term + m[0] : k == kTile - 1 ? term + last : term;
        factor *= Scalar(kPoints[pair]);
      }
    }
  }

  static ALWAYS_INLINE Vec unscaled(Sum sum) {
    constexpr uint32_t kInverseOfNine = 0x38E38E39;  // modulo 2³²; F(4,3)'s scale is 24² = 9·64
    if constexpr (kInteger) {
      return to_floats(kTile == 2 ? Ints(sum) >> 2 : Ints(sum * kInverseOfNine) >> 6);
    } else {
      return sum;
    }
  }
};

// `Value` is the type of a transformed input.
template <int kTile, class Value>
class Winograd {
  using Steps = Transform<kTile, std::is_same_v<Value, int16_t>>;
  using Sum = typename Steps::Sum;
  static constexpr int kSize = kTile + 2, kPositions = kSize * kSize;
  static constexpr Index kStrip = 48 / kTile, kStripColumns = kStrip * kTile + 2;  // transformed at once

 public:
  Winograd(const Convolution& spec, Scratch& scratch)
      : spec_(spec),
        across_(divide_up(spec.columns.output, kTile)),
        tiles_(divide_up(spec.rows.output, kTile) * across_),
        block_(spec.block_columns),
        blocks_(divide_up(tiles_, block_)),
        planes_(divide_up(spec.x.channels, kLanes)),
        words_(divide_up(spec.x.channels, word_channels(spec.arithmetic))),
        input_stride_(skewed(planes_ * block_ * kLanes * sizeof(Value)) / sizeof(Value)),
        sum_stride_(skewed(spec.chunk * block_ * kVectorBytes) / sizeof(float)) {
    const Index input_bytes = kPositions * input_stride_ * sizeof(Value);
    inputs_ = spec.shared ? scratch.shared(blocks_ * input_bytes) : scratch.per_thread(input_bytes);
    sums_ = scratch.per_thread(kPositions * sum_stride_ * sizeof(float));
    steps_ = scratch.shared(words_ * sizeof(Index));
    pixels_ = scratch.shared(block_ * sizeof(Index));
  }

  void run(const Context& context) const {
    const View x(context, spec_.x);
    const Sink sink(context, spec_.epilogue, spec_.columns.output, spec_.epilogue.y.element);
    const Index chunks = divide_up(divide_up(spec_.epilogue.y.channels, kLanes), spec_.chunk);
    list_offsets(context);
    if (!spec_.shared) {
      return context.tasks(blocks_, [&](Index block, int thread) {
        Value* inputs = context.at<Value>(inputs_, thread);
        for (Index plane = 0; plane < planes_; ++plane) transform_inputs(x, block, plane, inputs);
        for (Index chunk = 0; chunk < chunks; ++chunk) multiply(context, sink, inputs, block, chunk, thread);
      });
    }
    const auto inputs_of = [&](Index block) { return context.at<Value>(inputs_) + block * kPositions * input_stride_; };
    context.ranges(blocks_ * planes_, [&](Index begin, Index end, int) {
      for (Index i = begin; i < end; ++i) transform_inputs(x, i / planes_, i % planes_, inputs_of(i / planes_));
    });
    context.tasks(blocks_ * chunks, [&](Index task, int thread) {
      const Index block = spec_.by_channels ? task % blocks_ : task / chunks;
      multiply(context, sink, inputs_of(block), block, spec_.by_channels ? task / blocks_ : task % chunks, thread);
    });
  }

 private:
  // Transformed inputs lie as [position][plane][tile][lane].
  void list_offsets(const Context& context) const {
    Index *step = context.at<Index>(steps_), *pixel = context.at<Index>(pixels_);
    for (Index word = 0; word < words_; word += word < 4 * spec_.quads ? 4 : 1) {
      const Index channel = word * word_channels(spec_.arithmetic);
      *step++ = (channel / kLanes * block_ * kLanes + channel % kLanes) * sizeof(Value);
    }
    for (Index tile = 0; tile < block_; ++tile) pixel[tile] = tile * kLanes * sizeof(Value);
  }

  Index tiles_in(Index block) const { return min(block_, tiles_ - block * block_); }

  // Calls `function(tile, count, row, column)` for runs of the block's tiles that lie side by side.
  template <class F>
  ALWAYS_INLINE void for_strips(Index block, const F& function) const {
    Index row = block * block_ / across_, column = block * block_ % across_;
    for (Index tile = 0, count; tile < tiles_in(block); tile += count) {
      count = min(kStrip, min(tiles_in(block) - tile, across_ - column));
      function(tile, count, row * kTile, column * kTile);
      column += count;
      if (column == across_) column = 0, ++row;
    }
  }

  // Columns are transformed first, since neighbouring tiles share two of them.
  void transform_inputs(const View& x, Index block, Index plane, Value* inputs) const {
    alignas(kCacheLine) float converted[kSize][kStripColumns * kLanes], padding[kStripColumns * kLanes];
    Vec strip[kStripColumns][kSize];
    const Index channel = plane * kLanes, lanes = x.lanes_from(channel), stride = input_stride_;
    const Index height = spec_.rows.input, width = spec_.columns.input;
    const Index element = x.is_inline() ? x.element : Index{kFp32};  // of the rows
    const char* in_place = x.is_inline() ? x.address(channel, 0) : nullptr;
    const Vec pad_value = splat(float(spec_.pad_value));
    for_strips(block, [&](Index tile, Index count, Index row, Index column) INLINE_LAMBDA {
      const Index top = row - spec_.rows.pad, left = column - spec_.columns.pad, columns = count * kTile + 2;
      const Index first = clamp(-left, 0, columns), last = clamp(width - left, first, columns);
      const void* rows[kSize];
      for (int i = 0; i < kSize; ++i) {
        const Index pixel = (top + i) * width + left + first;
        if (top + i < 0 || top + i >= height || first == last) {
          rows[i] = padding;
        } else if (in_place) {
          rows[i] = in_place + pixel * kLanes * element_bytes(element);
        } else {
          rows[i] = x.read(converted[i], channel, lanes, pixel, last - first);
        }
      }
      Vec cells[kSize], result[kSize];
      UNROLL for (int i = 0; i < kSize; ++i) cells[i] = pad_value;
      for (Index j = 0; j < first; ++j) Steps::input(cells, strip[j]);
      for (Index j = last; j < columns; ++j) Steps::input(cells, strip[j]);
      with_inline_type(element, [&](auto type) INLINE_LAMBDA {
        using Stored = decltype(type);
        if (top < 0 || top + kSize > height) fill(reinterpret_cast<Stored*>(padding), last - first, pad_value);
        for (Index j = 0; j < last - first; ++j) {
          UNROLL for (int i = 0; i < kSize; ++i) cells[i] = load(static_cast<const Stored*>(rows[i]) + j * kLanes);
          Steps::input(cells, strip[first + j]);
        }
      });
      for (int i = 0; i < kSize; ++i) {
        Value* to = inputs + i * kSize * stride + (plane * block_ + tile) * kLanes;
        for (Index t = 0; t < count; ++t) {
          UNROLL for (int j = 0; j < kSize; ++j) cells[j] = strip[t * kTile + j][i];
          Steps::input(cells, result);
          UNROLL for (int j = 0; j < kSize; ++j) store(to + j * stride + t * kLanes, result[j]);
        }
      }
    });
  }

  // The weights lie as [chunk][position][block][word][lane], in the order of their use.
  void multiply(const Context& context, const Sink& sink, const Value* inputs, Index block, Index chunk,
                int thread) const {
    const Channels channels = Channels{0, 0, spec_.epilogue.y.channels}.part(chunk * spec_.chunk, spec_.chunk);
    Product product{nullptr,     context.at<Index>(pixels_), context.at<Index>(steps_),
                    spec_.quads, words_ - 4 * spec_.quads,   context.at(spec_.weights),
                    nullptr,     spec_.arithmetic,           spec_.weight_element};
    product.weights += channels.block * kPositions * product.block_bytes();
    float* sums = context.at<float>(sums_, thread);
    Outlet outlet;
    outlet.block_stride = block_ * kLanes;
    for (Index position = 0; position < kPositions; ++position) {
      product.x = reinterpret_cast<const char*>(inputs + position * input_stride_);
      outlet.y = sums + position * sum_stride_;
      product.run(tiles_in(block), channels.blocks(), outlet);
      product.weights += channels.blocks() * product.block_bytes();
    }
    for (Index i = 0; i < channels.blocks(); ++i) {
      transform_outputs(sink, sums + i * outlet.block_stride, block, channels.part(i, 1));
    }
  }

  void transform_outputs(const Sink& sink, const float* sums, Index block, const Channels& channels) const {
    alignas(kCacheLine) float rows[kTile][kStrip * kTile * kLanes];
    Sum halfway[kStrip][kSize][kTile];
    const Index stride = sum_stride_, width = spec_.columns.output;
    for_strips(block, [&](Index tile, Index count, Index row, Index column) INLINE_LAMBDA {
      Sum cells[kSize], result[kTile];
      for (int i = 0; i < kSize; ++i) {
        const float* from = sums + i * kSize * stride + tile * kLanes;
        for (Index t = 0; t < count; ++t) {
          UNROLL for (int j = 0; j < kSize; ++j) cells[j] = load_as<Sum>(from + j * stride + t * kLanes);
          Steps::output(cells, halfway[t][i]);
        }
      }
      for (Index t = 0; t < count; ++t) {
        for (int j = 0; j < kTile; ++j) {
          UNROLL for (int i = 0; i < kSize; ++i) cells[i] = halfway[t][i][j];
          Steps::output(cells, result);
          UNROLL for (int i = 0; i < kTile; ++i) store(rows[i] + (t * kTile + j) * kLanes, Steps::unscaled(result[i]));
        }
      }
      for (Index i = 0; i < min(kTile, spec_.rows.output - row); ++i) {
        sink.put(rows[i], channels, (row + i) * width + column, min(count * kTile, width - column));
      }
    });
  }

  const Convolution& spec_;
  const Index across_, tiles_, block_, blocks_, planes_, words_;
  const Index input_stride_, sum_stride_;  // from one position to the next
  Area inputs_, sums_, steps_, pixels_;
};

template <class Value>
Index with_tile(const Command& command, const Context* context) {
  const Convolution& spec = command.convolution;
  if constexpr (!std::is_same_v<Value, int16_t>) {
    if (spec.tile == 6) return execute<Winograd<6, Value>>(spec, command, context);
  }
  if (spec.tile == 4) return execute<Winograd<4, Value>>(spec, command, context);
  return execute<Winograd<2, Value>>(spec, command, context);
}

}  // namespace

Index winograd(const Command& command, const Context* context) {
  if (command.convolution.arithmetic == kFloats) return with_tile<float>(command, context);
  if (command.convolution.arithmetic == kHalves) return with_tile<Half>(command, context);
#ifdef LAYERSCOPE_DOT_BRAINS
  if (command.convolution.arithmetic == kBrains)
    return execute<Winograd<2, Brain>>(command.convolution, command, context);
#endif
  return with_tile<int16_t>(command, context);
}

}  // namespace simd
