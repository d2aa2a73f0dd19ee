// Products of two blobs, and recurrent layers.
#include "maths.h"
#include "product.h"

namespace simd {
namespace {

class Multiplier {
 public:
  Multiplier(const MatMul& spec, Scratch& scratch)
      : spec_(spec),
        depth_(spec.a.channels),
        widens_(spec.arithmetic == kFloats && spec.a.element != kFp32),
        steps_(scratch.shared(depth_ * sizeof(Index))),
        pixels_(scratch.shared(spec.block_rows * sizeof(Index))),
        scales_(scratch.shared(divide_up(spec.y.channels, kLanes) * kVectorBytes)),
        panel_(scratch.per_thread(spec.chunk * depth_ * kVectorBytes)),
        rows_(scratch.per_thread(widens_ ? spec.block_rows * depth_ * sizeof(float) : 0)) {}

  void run(const Context& context) const {
    const View a(context, spec_.a), b(context, spec_.b);
    const Index columns = spec_.y.channels, word = word_bytes(spec_.arithmetic);
    consecutive_steps(context.at<Index>(steps_), depth_, word);
    for (Index row = 0; row < spec_.block_rows; ++row) context.at<Index>(pixels_)[row] = row * depth_ * word;
    fill(context.at<float>(scales_), b.blocks(), splat(float(spec_.scale)));
    Epilogue epilogue{};
    epilogue.y = spec_.y;
    Sink sink(context, epilogue, spec_.rows);
    sink.scale_by(context.at<float>(scales_));

    const Index chunks = divide_up(b.blocks(), spec_.chunk), blocks = divide_up(spec_.rows, spec_.block_rows);
    context.ranges(spec_.batches * chunks * blocks, [&](Index begin, Index end, int thread) {
      float* panel = context.at<float>(panel_, thread);
      for (Index task = begin; task < end; ++task) {
        const Index batch = task / blocks / chunks, row = task % blocks * spec_.block_rows;
        const Index rows = min(spec_.block_rows, spec_.rows - row);
        const Channels channels = Channels{0, 0, columns}.part(task / blocks % chunks * spec_.chunk, spec_.chunk);
        if (task == begin || row == 0) {
          const View matrix = b.shifted(batch / (spec_.batches / spec_.b_batches) * depth_ * columns);
          for (Index i = 0; i < channels.blocks(); ++i) {
            const Channels block = channels.part(i, 1);
            matrix.copy_to(panel + i * depth_ * kLanes, block.first, block.count, 0, depth_);
          }
        }
        const char* x = a.address(0, batch / (spec_.batches / spec_.a_batches) * spec_.rows + row);
        if (widens_) {
          widen(a.element, x, rows * depth_, context.at<float>(rows_, thread));
          x = context.at(rows_, thread);
        }
        const Product product{x,
                              context.at<Index>(pixels_),
                              context.at<Index>(steps_),
                              depth_ / 4,
                              depth_ % 4,
                              reinterpret_cast<const char*>(panel),
                              nullptr,
                              spec_.arithmetic,
                              kFp32};
        // The panel starts at block 0, and every block has the same scale.
        product.run(rows, {0, channels.first, channels.count}, sink, batch * spec_.rows + row);
      }
    });
  }

 private:
  const MatMul& spec_;
  const Index depth_;
  const bool widens_;
  const Area steps_, pixels_, scales_, panel_, rows_;
};

enum Cell { kRnn, kGru, kLstm };

// The state stays in fp32 from step to step. Each gate's weights are padded to whole vectors.
class Recurrence {
 public:
  Recurrence(const Recurrent& spec, Scratch& scratch)
      : spec_(spec),
        gates_(spec.cell == kRnn   ? 1
               : spec.cell == kGru ? 3
                                   : 4),
        padded_(round_up(spec.hidden, kLanes)),
        steps_(scratch.shared(spec.outputs * sizeof(Index))),
        projection_steps_(scratch.shared(spec.hidden * sizeof(Index))),
        inputs_(scratch.shared(gates_ * padded_ * sizeof(float))),
        sums_(scratch.shared(gates_ * padded_ * sizeof(float))),
        state_(scratch.shared(round_up(spec.outputs, kLanes) * sizeof(float))),
        cell_(scratch.shared(padded_ * sizeof(float))),
        unprojected_(scratch.shared(padded_ * sizeof(float))) {}

  void run(const Context& context) const {
    const View x(context, spec_.x), first(context, spec_.state), y(context, spec_.y);
    float *inputs = context.at<float>(inputs_), *state = context.at<float>(state_), *cell = context.at<float>(cell_);
    float* hidden = spec_.projection.region ? context.at<float>(unprojected_) : state;
    consecutive_steps(context.at<Index>(steps_), spec_.outputs, sizeof(float));
    consecutive_steps(context.at<Index>(projection_steps_), spec_.hidden, sizeof(float));
    widen(first.element, first.data, spec_.outputs, state);
    if (spec_.cell == kLstm) widen(first.element, first.address(spec_.outputs, 0), spec_.hidden, cell);
    for (Index turn = 0; turn < spec_.steps; ++turn) {
      const Index step = spec_.reverse ? spec_.steps - 1 - turn : turn;
      for (Index gate = 0; gate < gates_; ++gate) {
        widen(x.element, x.address(gate * spec_.hidden, step), spec_.hidden, inputs + gate * padded_);
      }
      multiply(context, spec_.weights, steps_, state, spec_.outputs, gates_ * padded_, context.at<float>(sums_));
      update(context, hidden);
      if (hidden != state)
        multiply(context, spec_.projection, projection_steps_, hidden, spec_.hidden, spec_.outputs, state);
      narrow(y.element, state, spec_.outputs, y.address(0, step));
      if (spec_.cell == kLstm) narrow(y.element, cell, spec_.hidden, y.address(spec_.outputs, step));
    }
  }

 private:
  void multiply(const Context& context, Address weights, Area steps, const float* x, Index depth, Index outputs,
                float* y) const {
    const Index blocks = divide_up(outputs, kLanes), parts = min(blocks, context.threads());
    context.tasks(parts, [&](Index part, int) {
      const Index origin = 0, begin = blocks * part / parts, end = blocks * (part + 1) / parts;
      Product product{reinterpret_cast<const char*>(x),
                      &origin,
                      context.at<Index>(steps),
                      depth / 4,
                      depth % 4,
                      context.at(weights),
                      nullptr,
                      kFloats,
                      spec_.weight_element};
      product.weights += begin * product.block_bytes();
      Outlet outlet;
      outlet.y = y + begin * kLanes;
      outlet.block_stride = kLanes;
      product.run(1, end - begin, outlet);
    });
  }

  void update(const Context& context, float* hidden) const {
    const float *inputs = context.at<float>(inputs_), *sums = context.at<float>(sums_);
    const float* bias = context.at<float>(spec_.bias);
    float* cell = context.at<float>(cell_);
    for (Index i = 0; i < padded_; i += kLanes) {
      const auto gate = [&](Index index) {
        return load(inputs + index * padded_ + i) + load(sums + index * padded_ + i);
      };
      if (spec_.cell == kRnn) {
        store(hidden + i, tanh(gate(0)));
      } else if (spec_.cell == kGru) {
        const Vec recurrent = load(sums + 2 * padded_ + i) + (bias ? load(bias + i) : Vec{});
        const Vec candidate = tanh(load(inputs + 2 * padded_ + i) + sigmoid(gate(0)) * recurrent);
        store(hidden + i, candidate + sigmoid(gate(1)) * (load(hidden + i) - candidate));
      } else {
        const Vec kept = sigmoid(gate(1)) * load(cell + i) + sigmoid(gate(0)) * tanh(gate(3));
        store(cell + i, kept);
        store(hidden + i, sigmoid(gate(2)) * tanh(kept));
      }
    }
  }

  const Recurrent& spec_;
  const Index gates_, padded_;
  const Area steps_, projection_steps_, inputs_, sums_, state_, cell_, unprojected_;
};

}  // namespace

Index matmul(const Command& command, const Context* context) {
  return execute<Multiplier>(command.matmul, command, context);
}

Index recurrent(const Command& command, const Context* context) {
  return execute<Recurrence>(command.recurrent, command, context);
}

}  // namespace simd
