// RNN, GRU and LSTM, one step after another.
#include "maths.h"
#include "product.h"

namespace simd {
namespace {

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

Index recurrent(const Command& command, const Context* context) {
  return execute<Recurrence>(command.recurrent, command, context);
}

}  // namespace simd
