// Direct and GEMM convolution, with any groups. Dense layers and the phases of deconvolutions come here too.
#include "product.h"

namespace simd {
namespace {

// A rectangle of outputs: whole rows, or a part of one row.
struct Block {
  Index row, rows, column, columns;
  Index pixels() const { return rows * columns; }
};

// The input as the product reads it: the tensor itself, or a padded band of it, converted to words.
struct Source {
  Index pack, rows, columns;  // `pack` counts channels
  Index value_bytes, group_bytes;
  Index pixel_bytes() const { return pack * value_bytes; }
};

class Convolver {
 public:
  Convolver(const Convolution& spec, Scratch& scratch)
      : spec_(spec),
        inputs_(spec.x.channels / spec.groups),
        outputs_(spec.epilogue.y.channels / spec.groups),
        group_channels_(spec.regrouped ? round_up(inputs_, 4) : inputs_),
        word_channels_(spec.narrow ? kLanes : word_channels(spec.arithmetic)),
        words_(divide_up(inputs_, word_channels_)),
        taps_(spec.rows.kernel * spec.columns.kernel),
        quads_(spec.quads * taps_),
        singles_((words_ - 4 * spec.quads) * taps_),
        row_bytes_(skewed(spec.groups * words_ * taps_ * word_bytes(spec.arithmetic))),
        blocks_across_(divide_up(spec.columns.output, spec.block_columns)),
        blocks_(divide_up(spec.rows.output, spec.block_rows) * blocks_across_),
        chunks_(divide_up(divide_up(outputs_, kLanes), spec.chunk)),
        source_(source()) {
    const Index pixels = spec.block_rows * spec.block_columns;
    const auto area = [&](Index bytes) { return spec.shared ? scratch.shared(bytes) : scratch.per_thread(bytes); };
    steps_ = scratch.shared(spec.groups * (quads_ + singles_) * sizeof(Index));
    pixels_ = scratch.per_thread(pixels * sizeof(Index));
    if (spec.staged) band_ = area(band_groups() * source_.group_bytes);
    if (spec.narrow) floats_ = scratch.shared(weight_count() * sizeof(float));
    if (spec.unfolded) {
      matrix_steps_ = scratch.shared((quads_ + singles_) * sizeof(Index));
      matrix_ = area((spec.shared ? spec.rows.output * spec.columns.output : pixels) * row_bytes_);
    }
  }

  void run(const Context& context) const {
    const View x(context, spec_.x);
    const Sink sink(context, spec_.epilogue, spec_.columns.output,
                    narrow_element(spec_.arithmetic, spec_.weight_element));
    list_steps(context);
    if (spec_.narrow)
      widen(spec_.weight_element, context.at(spec_.weights), weight_count(), context.at<float>(floats_));
    const Index chunks = spec_.groups * chunks_;
    if (!spec_.shared) {
      return context.tasks(blocks_, [&](Index index, int thread) {
        const Block block = block_at(index);
        if (spec_.staged) stage(x, block, 0, band_groups() * band_rows(block), context.at(band_, thread));
        if (spec_.unfolded) unfold(context, block, thread);
        multiply(context, sink, block, 0, chunks, thread);
      });
    }
    if (spec_.staged) {
      const Block all{0, spec_.rows.output, 0, spec_.columns.output};
      context.ranges(band_groups() * source_.rows,
                     [&](Index begin, Index end, int) { stage(x, all, begin, end, context.at(band_)); });
    }
    if (spec_.unfolded)
      context.tasks(blocks_, [&](Index index, int thread) { unfold(context, block_at(index), thread); });
    context.tasks(blocks_ * chunks, [&](Index task, int thread) {
      const Index block = spec_.by_channels ? task % blocks_ : task / chunks;
      const Index chunk = spec_.by_channels ? task / blocks_ : task % chunks;
      multiply(context, sink, block_at(block), chunk, chunk + 1, thread);
    });
  }

 private:
  Source source() const {
    const Index value_bytes = word_bytes(spec_.arithmetic) / word_channels(spec_.arithmetic);
    if (!spec_.staged) {
      return {spec_.x.pack, spec_.rows.input, spec_.columns.input, value_bytes, spec_.x.group_stride * value_bytes};
    }
    const Index pack = spec_.regrouped ? 4 : spec_.x.pack;
    const Index rows = span(spec_.rows, spec_.shared ? spec_.rows.output : spec_.block_rows);
    const Index columns = span(spec_.columns, spec_.shared ? spec_.columns.output : spec_.block_columns);
    const Index bytes = rows * columns * pack * value_bytes;
    return {pack, rows, columns, value_bytes, bytes > 8 * kCacheLine ? skewed(bytes) : bytes};
  }

  Index weight_count() const { return spec_.groups * outputs_ * inputs_ * taps_; }
  Index band_groups() const { return divide_up(spec_.groups * group_channels_, source_.pack); }
  Index band_rows(const Block& block) const { return span(spec_.rows, block.rows); }

  Block block_at(Index index) const {
    const Index row = index / blocks_across_ * spec_.block_rows, column = index % blocks_across_ * spec_.block_columns;
    return {row, min(spec_.block_rows, spec_.rows.output - row), column,
            min(spec_.block_columns, spec_.columns.output - column)};
  }

  // For each group: by quad of words and then by tap, and after those by single word and then by tap.
  void list_steps(const Context& context) const {
    Index* step = context.at<Index>(steps_);
    const Index down = spec_.rows.dilation * source_.columns * source_.pixel_bytes();
    const Index right = spec_.columns.dilation * source_.pixel_bytes();
    for (Index group = 0; group < spec_.groups; ++group) {
      Index plane = group * group_channels_ / source_.pack, lane = group * group_channels_ % source_.pack;
      for (Index word = 0, words; word < words_; word += words) {
        const Index first = plane * source_.group_bytes + lane * source_.value_bytes;
        for (Index row = 0; row < spec_.rows.kernel; ++row) {
          for (Index column = 0; column < spec_.columns.kernel; ++column) *step++ = first + row * down + column * right;
        }
        words = word < 4 * spec_.quads ? 4 : 1;
        lane += words * word_channels_;
        if (lane >= source_.pack) lane = 0, ++plane;
      }
    }
    if (!spec_.unfolded) return;
    step = context.at<Index>(matrix_steps_);
    for (Index i = 0; i < quads_ + singles_; ++i) step[i] = (i + 3 * min(i, quads_)) * word_bytes(spec_.arithmetic);
  }

  // Turns `count` stored values into those of words.
  void convert(Index element, const char* from, Index count, char* to) const {
    const auto* bytes = reinterpret_cast<const int8_t*>(from);
    if (spec_.arithmetic == kFloats) {
      widen(element, from, count, reinterpret_cast<float*>(to));
    } else if (spec_.arithmetic == kPairs) {
      for (Index i = 0; i < count; ++i) reinterpret_cast<int16_t*>(to)[i] = bytes[i];
    } else if (spec_.arithmetic == kOffsetBytes) {
      for (Index i = 0; i < count; ++i) to[i] = char(bytes[i] ^ 0x80);
    } else {
      std::memcpy(to, from, count * source_.value_bytes);
    }
  }

  // Interleaves four channels of one group, since a word may not straddle two. Those that it lacks become zero.
  template <class Stored>
  void regroup(const View& x, Index plane, Index pixel, Index count, char* to) const {
    const Index group = plane * 4 / group_channels_, first = plane * 4 % group_channels_, stride = x.pixel_stride;
    const Stored* from[4];
    Stored kept[4], values[4 * kRun];
    for (Index lane = 0; lane < 4; ++lane) {
      from[lane] = reinterpret_cast<const Stored*>(x.address(group * inputs_ + min(first + lane, inputs_ - 1), pixel));
      kept[lane] = Stored(first + lane < inputs_ ? -1 : 0);
    }
    for (Index done = 0; done < count; done += kRun) {
      const Index run = min(kRun, count - done);
      const auto interleave = [&](Index step) INLINE_LAMBDA {
        for (Index i = 0; i < run; ++i) {
          UNROLL for (int lane = 0; lane < 4; ++lane) values[4 * i + lane] = from[lane][(done + i) * step] & kept[lane];
        }
      };
      stride == 1 ? interleave(1) : interleave(stride);
      convert(x.element, reinterpret_cast<const char*>(values), 4 * run, to + done * source_.pixel_bytes());
    }
  }

  // Fills lines `begin` to `end` of the band under `block`, counting through the rows of each plane in turn.
  void stage(const View& x, const Block& block, Index begin, Index end, char* band) const {
    const Index rows = band_rows(block), columns = span(spec_.columns, block.columns), size = source_.pixel_bytes();
    const Index top = block.row * spec_.rows.stride - spec_.rows.pad;
    const Index left = block.column * spec_.columns.stride - spec_.columns.pad;
    const Index first = clamp(-left, 0, columns), last = clamp(spec_.columns.input - left, first, columns);
    const Vec padding = padding_vector();
    const auto pad = [&](char* to, Index pixels) {
      Index done = 0;
      for (; done + kVectorBytes <= pixels * size; done += kVectorBytes) store_as(to + done, padding);
      for (; done < pixels * size; done += 2)
        std::memcpy(to + done, reinterpret_cast<const char*>(&padding) + done % 4, 2);
    };
    for (Index line = begin, plane = begin / rows, row = begin % rows; line < end; ++line) {
      char* to = band + plane * source_.group_bytes + row * source_.columns * size;
      if (top + row < 0 || top + row >= spec_.rows.input || first == last) {
        pad(to, columns);
      } else {
        const Index pixel = (top + row) * spec_.columns.input + left + first;
        pad(to, first);
        if (spec_.regrouped) {
          const auto regrouper = x.element == kBf16 ? &Convolver::regroup<uint16_t> : &Convolver::regroup<char>;
          (this->*regrouper)(x, plane, pixel, last - first, to + first * size);
        } else {
          const char* from = x.data + (plane * x.group_stride + pixel * x.pack) * element_bytes(x.element);
          convert(x.element, from, (last - first) * x.pack, to + first * size);
        }
        pad(to + last * size, columns - last);
      }
      if (++row == rows) row = 0, ++plane;
    }
  }

  Vec padding_vector() const {
    const Vec value = splat(float(spec_.pad_value));
    if (spec_.arithmetic == kFloats) return value;
    float values[kVectorBytes];
    char stored[kVectorBytes], converted[4 * kVectorBytes];
    const Index count = kVectorBytes / source_.value_bytes;
    fill(values, kVectorBytes / kLanes, value);
    narrow(spec_.x.element, values, count, stored);
    convert(spec_.x.element, stored, count, converted);
    return load_as<Vec>(converted);
  }

  // Lists where the window of each of the block's pixels starts, and returns what those offsets count from.
  const char* locate(const Context& context, const Block& block, int thread) const {
    const Index down = spec_.rows.stride * source_.columns * source_.pixel_bytes();
    const Index right = spec_.columns.stride * source_.pixel_bytes();
    Index* pixel = context.at<Index>(pixels_, thread);
    for (Index row = 0, columns = block.columns; row < block.rows; ++row) {
      for (Index column = 0; column < columns; ++column) *pixel++ = row * down + column * right;
    }
    const char* origin = spec_.staged ? context.at(band_, thread) : context.at(spec_.x.at);
    return spec_.staged && !spec_.shared ? origin : origin + block.row * down + block.column * right;
  }

  Index first_pixel(const Block& block) const { return block.row * spec_.columns.output + block.column; }

  char* matrix_of(const Context& context, const Block& block, int thread) const {
    return context.at(matrix_, thread) + (spec_.shared ? first_pixel(block) * row_bytes_ : 0);
  }

  // Copies each pixel's window into one row of a matrix.
  void unfold(const Context& context, const Block& block, int thread) const {
    const char* source = locate(context, block, thread);
    const Index *pixels = context.at<Index>(pixels_, thread), *step = context.at<Index>(steps_);
    const Index count = block.pixels(), row_bytes = row_bytes_;
    char* to = matrix_of(context, block, thread);
    const auto copy = [&](Index steps, auto bytes) {
      for (; steps > 0; --steps, ++step, to += bytes) {
        const char* from = source + *step;
        for (Index i = 0; i < count; ++i) std::memcpy(to + i * row_bytes, from + pixels[i], bytes);
      }
    };
    for (Index group = 0; group < spec_.groups; ++group) {
      if (word_bytes(spec_.arithmetic) == 4) {
        copy(quads_, std::integral_constant<int, 16>());
        copy(singles_, std::integral_constant<int, 4>());
      } else {
        copy(quads_, std::integral_constant<int, 8>());
        copy(singles_, std::integral_constant<int, 2>());
      }
    }
  }

  void multiply(const Context& context, const Sink& sink, const Block& block, Index begin, Index end,
                int thread) const {
    Index* pixels = context.at<Index>(pixels_, thread);
    Product product{nullptr,
                    pixels,
                    nullptr,
                    quads_,
                    singles_,
                    context.at(spec_.weights),
                    context.at<int32_t>(spec_.starts),
                    spec_.arithmetic,
                    spec_.weight_element};
    if (spec_.unfolded) {
      for (Index i = 0; i < block.pixels(); ++i) pixels[i] = i * row_bytes_;
      product.steps = context.at<Index>(matrix_steps_);
    } else {
      product.x = locate(context, block, thread);
    }
    for (Index chunk = begin; chunk < end; ++chunk) {
      const Index group = chunk / chunks_;
      if (spec_.unfolded) {
        product.x = matrix_of(context, block, thread) + group * words_ * taps_ * word_bytes(spec_.arithmetic);
      } else {
        product.steps = context.at<Index>(steps_) + group * (quads_ + singles_);
      }
      const Channels all{group * divide_up(outputs_, kLanes), group * outputs_, outputs_};
      if (spec_.narrow) {
        product.arithmetic = kVectors;
        product.weights = context.at(floats_) + all.first * product.block_bytes();
        product.run_narrow(block.pixels(), all, sink, first_pixel(block));
      } else {
        product.run(block.pixels(), all.part(chunk % chunks_ * spec_.chunk, spec_.chunk), sink, first_pixel(block));
      }
    }
  }

  const Convolution& spec_;
  const Index inputs_, outputs_, group_channels_, word_channels_, words_;  // of one group
  const Index taps_, quads_, singles_, row_bytes_, blocks_across_, blocks_, chunks_;
  const Source source_;
  Area steps_, pixels_, band_, matrix_steps_, matrix_, floats_;
};

}  // namespace

Index convolution(const Command& command, const Context* context) {
  return execute<Convolver>(command.convolution, command, context);
}

}  // namespace simd
