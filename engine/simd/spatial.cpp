// Pooling, resizing and sampling: each channel on its own, a vector of them at a time.
#include "view.h"

namespace simd {
namespace {

// Calls `function(channel, lanes, row, thread)` for each row of each vector of channels.
template <class F>
void for_rows(const Context& context, const View& x, Index rows, Index width, const F& function) {
  context.planes(x.blocks(), rows, width, [&](Index block, Index begin, Index end, int thread) {
    for (Index row = begin; row < end; ++row) function(block * kLanes, x.lanes_from(block * kLanes), row, thread);
  });
}

// The rows of a window are combined first, and then the columns of that line.
class Pooler {
 public:
  Pooler(const Pooling& spec, Scratch& scratch)
      : spec_(spec),
        converts_(spec.x.element != kFp32 || spec.x.pack != kLanes),
        windows_(scratch.shared(spec.columns.output * sizeof(Window))),
        converted_(scratch.per_thread(converts_ ? kAtOnce * line_bytes() : 0)),
        line_(scratch.per_thread(line_bytes())) {}

  void run(const Context& context) const {
    for (Index column = 0; column < spec_.columns.output; ++column) {
      context.at<Window>(windows_)[column] = window(spec_.columns, spec_.counted_columns, column);
    }
    if (spec_.average) {
      pool(context, [](Vec a, Vec b) { return a + b; });
    } else {
      pool(context, [](Vec a, Vec b) { return maximum(a, b); });
    }
  }

 private:
  static constexpr Index kAtOnce = 3;  // rows combined in one pass

  struct Window {
    Index begin, end;
    float weight;
  };

  Index line_bytes() const { return spec_.columns.input * kVectorBytes; }

  Window window(const Axis& axis, const Index* counted, Index cell) const {
    Index begin = cell * axis.stride - axis.pad, end = begin + axis.kernel;
    if (spec_.adaptive) {
      begin = cell * axis.input / axis.output;
      end = divide_up((cell + 1) * axis.input, axis.output);
    } else if (spec_.average) {
      begin = max(begin, counted[0]);
      end = min(end, counted[1]);
    }
    return {max(begin, 0), min(end, axis.input), 1 / float(max(end - begin, 0))};
  }

  template <class Combine>
  void pool(const Context& context, const Combine& combine) const {
    const View x(context, spec_.x), y(context, spec_.y);
    const Index width = spec_.columns.output;
    const Vec nothing = spec_.average ? Vec{} : splat(float(spec_.lowest));
    for_rows(context, x, spec_.rows.output, width, [&](Index channel, Index lanes, Index row, int thread) {
      const Window rows = window(spec_.rows, spec_.counted_rows, row);
      float* line = context.at<float>(line_, thread);
      if (rows.begin >= rows.end) fill(line, spec_.columns.input, nothing);
      for (Index next = rows.begin; next < rows.end;) {
        const float* sources[kAtOnce] = {line};
        Index count = next > rows.begin;
        for (; count < kAtOnce && next < rows.end; ++count, ++next) {
          float* buffer =
              context.at<float>(converted_, thread) + (converts_ ? count * spec_.columns.input * kLanes : 0);
          sources[count] = x.read(buffer, channel, lanes, next * spec_.columns.input, spec_.columns.input);
        }
        combine_rows(combine, sources, count, line);
      }
      y.produce(channel, lanes, row * width, width, [&](float* to, Index first, Index count) {
        combine_columns(combine, line, context.at<Window>(windows_) + first, count, nothing, rows.weight, to);
      });
    });
  }

  template <class Combine>
  void combine_rows(const Combine& combine, const float* const* sources, Index count, float* to) const {
    const float *a = sources[0], *b = sources[1], *c = sources[2];
    const Index end = spec_.columns.input * kLanes;
    if (count == 1) std::memcpy(to, a, end * sizeof(float));
    for (Index i = 0; count == 2 && i < end; i += kLanes) store(to + i, combine(load(a + i), load(b + i)));
    for (Index i = 0; count == 3 && i < end; i += kLanes) {
      store(to + i, combine(combine(load(a + i), load(b + i)), load(c + i)));
    }
  }

  template <class Combine>
  void combine_columns(const Combine& combine, const float* line, const Window* windows, Index count, Vec nothing,
                       float weight, float* to) const {
    const bool average = spec_.average;
    for (const Window* window = windows; window < windows + count; ++window, to += kLanes) {
      const Index cells = window->end - window->begin;
      Vec value = nothing;
      if (cells > 0) {
        const float* from = line + window->begin * kLanes;
        value = load(from);
        if (cells > 1) value = combine(value, load(from + kLanes));
        if (cells > 2) value = combine(value, load(from + 2 * kLanes));
        for (Index i = 3; i < cells; ++i) value = combine(value, load(from + i * kLanes));
      }
      store(to, average ? value * (weight * window->weight) : value);
    }
  }

  const Pooling& spec_;
  const bool converts_;
  const Area windows_, converted_, line_;
};

class Resampler {
 public:
  Resampler(const Resample& spec, Scratch& scratch)
      : spec_(spec),
        converted_(scratch.per_thread(spec.columns.input * kVectorBytes)),
        line_(scratch.per_thread(spec.columns.input * kVectorBytes)) {}

  void run(const Context& context) const {
    const View x(context, spec_.x), y(context, spec_.y);
    const Index width = spec_.columns.output, taps = spec_.columns.kernel;
    const int32_t* cells = context.at<int32_t>(spec_.column_cells);
    const float* weights = context.at<float>(spec_.column_weights);
    for_rows(context, x, spec_.rows.output, width, [&](Index channel, Index lanes, Index row, int thread) {
      const float* line = blend_rows(context, x, channel, lanes, row, thread);
      y.produce(channel, lanes, row * width, width, [=](float* to, Index first, Index count) {
        for (Index i = 0, tap = first * taps; i < count; ++i, tap += taps) {
          Vec value = load(line + cells[tap] * Index{kLanes}) * weights[tap];
          for (Index k = tap + 1; k < tap + taps; ++k) value += load(line + cells[k] * Index{kLanes}) * weights[k];
          store(to + i * kLanes, value);
        }
      });
    });
  }

 private:
  const float* blend_rows(const Context& context, const View& x, Index channel, Index lanes, Index row,
                          int thread) const {
    const Index width = spec_.columns.input, taps = spec_.rows.kernel;
    float* line = context.at<float>(line_, thread);
    for (Index tap = 0; tap < taps; ++tap) {
      const Index cell = context.at<int32_t>(spec_.row_cells)[row * taps + tap];
      const float weight = context.at<float>(spec_.row_weights)[row * taps + tap];
      const float* from = x.read(context.at<float>(converted_, thread), channel, lanes, cell * width, width);
      if (taps == 1) return from;
      for (Index i = 0; i < width * kLanes; i += kLanes)
        store(line + i, load(from + i) * weight + (tap ? load(line + i) : Vec{}));
    }
    return line;
  }

  const Resample& spec_;
  const Area converted_, line_;
};

enum Filter { kNearest, kLinear, kCubic };
enum Border { kConstant, kEdge, kReflect };

// The cells and weights around one position along one axis. Taps that read nothing are left out.
struct Taps {
  Index count = 0, cells[4];
  float weights[4];

  Taps(const Sample& spec, float position, Index size) {
    // Far outside, or at NaN, any cell outside will do.
    const float near = position > -1e9f ? (position < 1e9f ? position : 1e9f) : -1e9f;
    const float whole = __builtin_floorf(spec.filter == kNearest ? near + 0.5f : near), t = near - whole;
    const auto add = [&](Index offset, float weight) {
      Index cell = Index(whole) + offset;
      if (spec.border == kConstant && (cell < 0 || cell >= size)) return;
      if (spec.border == kReflect) {
        const Index edge = spec.align_corners ? 0 : 1;
        if (cell < 0) cell = -cell - edge;
        if (cell >= size) cell = 2 * (size - 1) + edge - cell;
      }
      cells[count] = clamp(cell, 0, size - 1);
      weights[count++] = weight;
    };
    const auto inner = [](float d) { return (1.25f * d - 2.25f) * d * d + 1; };
    const auto outer = [](float d) { return ((-0.75f * d + 3.75f) * d - 6) * d + 3; };
    if (spec.filter == kNearest) {
      add(0, 1);
    } else if (spec.filter == kLinear) {
      add(0, 1 - t);
      add(1, t);
    } else {
      add(-1, outer(1 + t));
      add(0, inner(t));
      add(1, inner(1 - t));
      add(2, outer(2 - t));
    }
  }
};

}  // namespace

Index pooling(const Command& command, const Context* context) {
  return execute<Pooler>(command.pooling, command, context);
}

Index resample(const Command& command, const Context* context) {
  return execute<Resampler>(command.resample, command, context);
}

Index sample(const Command& command, const Context* context) {
  if (!context) return 0;
  const Sample& spec = command.sample;
  const View x(*context, spec.x), y(*context, spec.y);
  const float* positions = context->at<float>(spec.positions);
  for_rows(*context, x, divide_up(spec.pixels, kRun), kRun, [&](Index channel, Index lanes, Index run, int) {
    const Index start = run * kRun;
    const float* plane = x.in_place(channel, lanes, 0);
    y.produce(channel, lanes, start, min(kRun, spec.pixels - start), [&](float* to, Index, Index count) {
      float cell[kLanes] = {};
      for (Index pixel = start; pixel < start + count; ++pixel, to += kLanes) {
        const Taps columns(spec, positions[pixel], spec.width), rows(spec, positions[spec.pixels + pixel], spec.height);
        Vec value{};
        for (Index i = 0; i < rows.count; ++i) {
          for (Index j = 0; j < columns.count; ++j) {
            const Index at = rows.cells[i] * spec.width + columns.cells[j];
            const float* from = plane ? plane + at * kLanes : x.read(cell, channel, lanes, at, 1);
            value += load(from) * (rows.weights[i] * columns.weights[j]);
          }
        }
        store(to, value);
      }
    });
  });
  return 0;
}

}  // namespace simd
