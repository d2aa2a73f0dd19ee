// Everything that only moves values: conversions, copies, concatenation, padding and table look-up.
#include "view.h"

namespace simd {
namespace {

constexpr Index kPiece = 4096;  // of a long run of values, what one thread takes at a time

// The strides count bytes.
template <class T>
void copy_strided(const char* from, Index from_stride, char* to, Index to_stride, Index count) {
  for (Index i = 0; i < count; ++i) store_as(to + i * to_stride, load_as<T>(from + i * from_stride));
}

void copy_values(Index bytes, const char* from, Index from_stride, char* to, Index to_stride, Index count) {
  if (from_stride == 1 && to_stride == 1) return void(std::memcpy(to, from, count * bytes));
  (bytes == 4   ? copy_strided<uint32_t>
   : bytes == 2 ? copy_strided<uint16_t>
                : copy_strided<uint8_t>)(from, from_stride * bytes, to, to_stride * bytes, count);
}

void convert_values(Index from_element, const char* from, Index to_element, char* to, Index count) {
  if (from_element == to_element) return void(std::memcpy(to, from, count * element_bytes(to_element)));
  if (from_element == kFp32) return narrow(to_element, reinterpret_cast<const float*>(from), count, to);
  if (to_element == kFp32) return widen(from_element, from, count, reinterpret_cast<float*>(to));
  Buffer buffer;
  for (Index first = 0; first < count; first += kRun * kLanes) {
    const Index run = min(kRun * kLanes, count - first);
    widen(from_element, from + first * element_bytes(from_element), run, buffer);
    narrow(to_element, buffer, run, to + first * element_bytes(to_element));
  }
}

// With one channel on both sides, the pixels are single values. Only contiguous ones may change their type.
void move_values(const Move& spec, const Context& context) {
  const View x(context, spec.x), y(context, spec.y);
  const Index pieces = divide_up(spec.pixels, kPiece), bytes = element_bytes(y.element);
  const float value = float(spec.value);
  alignas(float) char constant[sizeof(float)];
  narrow(y.element, &value, 1, constant);
  context.ranges(turns(spec.loops) * pieces, [&](Index begin, Index end, int) {
    Odometer source(spec.loops, spec.x_strides, begin / pieces), target(spec.loops, spec.y_strides, begin / pieces);
    for (Index task = begin, first = begin % pieces * kPiece; task < end; ++task, first += kPiece) {
      if (first >= spec.pixels) first = 0, source.advance(), target.advance();
      const Index count = min(kPiece, spec.pixels - first);
      char* to = y.data + (target.offset() + first * y.pixel_stride) * bytes;
      if (!x.data) {
        copy_values(bytes, constant, 0, to, y.pixel_stride, count);
        continue;
      }
      const char* from = x.shifted(source.offset() + first * x.pixel_stride).data;
      if (x.element == y.element) {
        copy_values(bytes, from, x.pixel_stride, to, y.pixel_stride, count);
      } else {
        convert_values(x.element, from, y.element, to, count);
      }
    }
  });
}

// How one vector of the output is put together from vectors of the input.
class Recipe {
 public:
  Recipe(const Move& spec, Index first, Index lanes) : lanes_(lanes) {
    Index channels[kLanes];
    for (Index lane = 0; lane < lanes; ++lane) {
      channels[lane] = spec.x_channel + offset_at(spec.channel_loops, spec.channel_strides, first + lane);
      whole_ = whole_ && channels[lane] == channels[0] + lane;
    }
    whole_ = whole_ && (spec.x.pack != kLanes || channels[0] % kLanes == 0);
    sources_[0].channel = channels[0];
    for (Index lane = 0; lane < lanes && !whole_; ++lane) {
      const Index start = channels[lane] / kLanes * kLanes;
      Index source = 0;
      while (source < count_ && sources_[source].channel != start) ++source;
      if (source == count_) sources_[count_++] = {Ints{}, Ints{}, start};
      sources_[source].lanes[lane] = int32_t(channels[lane] - start);
      sources_[source].used[lane] = -1;
    }
  }

  void follow(const View& x, const View& y, Index channel, Index pixel, Index total) const {
    const bool same_shorts = x.element == y.element && element_bytes(x.element) == sizeof(uint16_t);
    if (whole_ && same_shorts && x.pack == kLanes && y.holds_vector(channel, lanes_)) {
      return copy_strided<Shorts>(x.address(sources_[0].channel, pixel), x.pixel_stride * sizeof(uint16_t),
                                  y.address(channel, pixel), y.pixel_stride * sizeof(uint16_t), total);
    }
    if (const float* from = whole_ ? x.in_place(sources_[0].channel, lanes_, pixel) : nullptr) {
      return y.write(from, channel, lanes_, pixel, total);
    }
    y.produce(channel, lanes_, pixel, total, [&](float* to, Index first, Index count) {
      if (whole_) return x.copy_to(to, sources_[0].channel, lanes_, pixel + first, count);
      Buffer buffers[2];
      const auto read = [&](Index source) {
        const Index start = sources_[source].channel;
        return x.read(buffers[source % 2], start, x.lanes_from(start), pixel + first, count);
      };
      const float* so_far = read(0);
      Ints order = sources_[0].lanes;
      for (Index source = min(1, count_ - 1); source < count_; ++source) {
        const float* from = read(source);
        const Ints lanes = sources_[source].lanes, used = sources_[source].used;
        for (Index i = 0; i < count * kLanes; i += kLanes) {
          const Vec kept = source > 1 ? load(so_far + i) : permute(load(so_far + i), order);
          store(to + i, used != 0 ? permute(load(from + i), lanes) : kept);
        }
        so_far = to;
      }
    });
  }

 private:
  struct Source {
    Ints lanes, used;
    Index channel;
  } sources_[kLanes];
  Index lanes_, count_ = 0;
  bool whole_ = true;  // the channels can be read as they lie
};

void move_channels(const Move& spec, const Context& context) {
  const View x(context, spec.x), y(context, spec.y);
  const Index last = spec.y_channel + turns(spec.channel_loops), first_block = spec.y_channel / kLanes;
  const Index blocks = divide_up(last, kLanes) - first_block;
  context.planes(blocks, turns(spec.loops) * spec.pixels, 1, [&](Index block, Index begin, Index end, int) {
    const Index channel = max(spec.y_channel, (first_block + block) * kLanes);
    const Index lanes = min(last, (first_block + block + 1) * kLanes) - channel;
    const Recipe recipe(spec, channel - spec.y_channel, lanes);
    for (Index turn = begin / spec.pixels; turn * spec.pixels < end; ++turn) {
      const Index pixel = max(begin - turn * spec.pixels, 0),
                  count = min(end - turn * spec.pixels, spec.pixels) - pixel;
      const View to = y.shifted(offset_at(spec.loops, spec.y_strides, turn));
      if (x.data) {
        recipe.follow(x.shifted(offset_at(spec.loops, spec.x_strides, turn)), to, channel, pixel, count);
      } else {
        const Vec value = splat(float(spec.value));
        to.produce_inline(channel, lanes, pixel, count,
                          [&](auto* values, Index, Index run) { fill(values, run, value); });
      }
    }
  });
}

}  // namespace

Index move(const Command& command, const Context* context) {
  if (context) (command.move.channel_loops.axes ? move_channels : move_values)(command.move, *context);
  return 0;
}

Index gather(const Command& command, const Context* context) {
  if (!context) return 0;
  const Gather& spec = command.gather;
  context->ranges(spec.count, [&](Index begin, Index end, int) {
    for (Index i = begin; i < end; ++i) {
      const Index row = clamp(context->at<int32_t>(spec.ids)[i], 0, spec.rows - 1);
      const char* from = context->at(spec.table) + row * spec.length * element_bytes(spec.table_element);
      char* to = context->at(spec.y) + i * spec.length * element_bytes(spec.y_element);
      convert_values(spec.table_element, from, spec.y_element, to, spec.length);
    }
  });
  return 0;
}

}  // namespace simd
