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

// Calls `function(values)` with `count` pixels of some inline type: where they lie, or else in `buffer`.
template <class F>
void read_inline(const View& x, float* buffer, Index channel, Index lanes, Index pixel, Index count,
                 const F& function) {
  if (!x.is_inline()) return function(x.read(buffer, channel, lanes, pixel, count));
  with_inline_type(x.element,
                   [&](auto type) { function(reinterpret_cast<const decltype(type)*>(x.address(channel, pixel))); });
}

// The rows of a window are combined first, and then the columns of that line.
class Pooler {
 public:
  Pooler(const Pooling& spec, Scratch& scratch)
      : spec_(spec),
        windows_(scratch.shared(spec.columns.output * sizeof(Window))),
        converted_(
            scratch.per_thread(spec.x.element == kFp32 && View(spec.x).is_inline() ? 0 : kAtOnce * line_bytes())),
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
    const Index width = spec_.columns.output, input_width = spec_.columns.input;
    const Vec nothing = spec_.average ? Vec{} : splat(float(spec_.lowest));
    for_rows(context, x, spec_.rows.output, width, [&](Index channel, Index lanes, Index row, int thread) {
      const Window rows = window(spec_.rows, spec_.counted_rows, row);
      float *line = context.at<float>(line_, thread), *buffer = context.at<float>(converted_, thread);
      if (rows.begin >= rows.end) fill(line, input_width, nothing);
      for (Index next = rows.begin; next < rows.end; next += kAtOnce) {
        const Index count = min(kAtOnce, rows.end - next);
        read_inline(x, buffer, channel, lanes, next * input_width, count * input_width,
                    [&](const auto* from) { combine_rows(combine, from, count, next > rows.begin, line); });
      }
      y.produce_inline(channel, lanes, row * width, width, [&](auto* to, Index first, Index count) {
        combine_columns(combine, line, context.at<Window>(windows_) + first, count, nothing, rows.weight, to);
      });
    });
  }

  // Combines `count` consecutive rows into `line`, and with it if it is `started`.
  template <class Combine, class Stored>
  void combine_rows(const Combine& combine, const Stored* rows, Index count, bool started, float* line) const {
    const Index end = spec_.columns.input * kLanes;
    for (Index i = 0; i < end; i += kLanes) {
      Vec value = load(rows + i);
      if (count > 1) value = combine(value, load(rows + end + i));
      if (count > 2) value = combine(value, load(rows + 2 * end + i));
      store(line + i, started ? combine(load(line + i), value) : value);
    }
  }

  template <class Combine, class Stored>
  void combine_columns(const Combine& combine, const float* line, const Window* windows, Index count, Vec nothing,
                       float weight, Stored* to) const {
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
      y.produce_inline(channel, lanes, row * width, width, [=](auto* to, Index first, Index count) {
        const auto blend = [&](Index known_taps) INLINE_LAMBDA {
          blend_columns(line, cells + first * taps, weights + first * taps, known_taps, count, to);
        };
        taps == 1 ? blend(1) : taps == 2 ? blend(2) : blend(4);
      });
    });
  }

 private:
  template <class Stored>
  static ALWAYS_INLINE void blend_columns(const float* line, const int32_t* cells, const float* weights, Index taps,
                                          Index count, Stored* to) {
    for (Index i = 0; i < count; ++i, cells += taps, weights += taps) {
      Vec value = load(line + cells[0] * Index{kLanes}) * weights[0];
      for (Index k = 1; k < taps; ++k) value += load(line + cells[k] * Index{kLanes}) * weights[k];
      store(to + i * kLanes, value);
    }
  }

  const float* blend_rows(const Context& context, const View& x, Index channel, Index lanes, Index row,
                          int thread) const {
    const Index width = spec_.columns.input, taps = spec_.rows.kernel;
    float *line = context.at<float>(line_, thread), *buffer = context.at<float>(converted_, thread);
    for (Index tap = 0; tap < taps; ++tap) {
      const Index cell = context.at<int32_t>(spec_.row_cells)[row * taps + tap];
      const float weight = context.at<float>(spec_.row_weights)[row * taps + tap];
      if (taps == 1) return x.read(buffer, channel, lanes, cell * width, width);
      read_inline(x, buffer, channel, lanes, cell * width, width, [=](const auto* from) {
        for (Index i = 0; i < width * kLanes; i += kLanes) {
          store(line + i, load(from + i) * weight + (tap ? load(line + i) : Vec{}));
        }
      });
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
