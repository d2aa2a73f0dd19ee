// Products of two row-major blobs.
#include "product.h"

namespace simd {
namespace {

class Multiplier {
 public:
  Multiplier(const MatMul& spec, Scratch& scratch)
      : spec_(spec),
        depth_(spec.depth),
        words_(divide_up(depth_, word_channels(spec.arithmetic))),
        row_bytes_(words_ * word_bytes(spec.arithmetic)),
        stages_(row_bytes_ != depth_ * element_bytes(spec.a.element)),
        steps_(scratch.shared(depth_ * sizeof(Index))),
        pixels_(scratch.shared(spec.block_rows * sizeof(Index))),
        scales_(scratch.shared(divide_up(spec.columns, kLanes) * kVectorBytes)),
        panel_(scratch.per_thread(spec.chunk * depth_ * kVectorBytes)),
        rows_(scratch.per_thread(stages_ ? spec.block_rows * row_bytes_ : 0)) {}

  void run(const Context& context) const {
    const View a(context, spec_.a), b(context, spec_.b);
    const Index columns = spec_.columns, word = word_bytes(spec_.arithmetic);
    consecutive_steps(context.at<Index>(steps_), words_, word);
    for (Index row = 0; row < spec_.block_rows; ++row) context.at<Index>(pixels_)[row] = row * row_bytes_;
    fill(context.at<float>(scales_), b.blocks(), splat(float(spec_.scale)));
    const Index panel_element = spec_.arithmetic == kBrains ? kBf16 : kFp32;
    Epilogue epilogue{};
    epilogue.y = spec_.y;
    Sink sink(context, epilogue, spec_.rows, narrow_element(spec_.arithmetic, panel_element));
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
            float* to = panel + i * words_ * kLanes;
            matrix.copy_to(to, block.first, block.count, 0, depth_);
            if (spec_.arithmetic == kBrains) pair_up(to, depth_, to);
          }
        }
        const char* x = a.address(0, batch / (spec_.batches / spec_.a_batches) * spec_.rows + row);
        if (stages_) x = stage(x, rows, context.at(rows_, thread));
        const Product product{x,
                              context.at<Index>(pixels_),
                              context.at<Index>(steps_),
                              words_ / 4,
                              words_ % 4,
                              reinterpret_cast<const char*>(panel),
                              nullptr,
                              spec_.arithmetic,
                              panel_element};
        // The panel starts at block 0, and every block has the same scale.
        product.run(rows, {0, channels.first, channels.count}, sink, batch * spec_.rows + row);
      }
    });
  }

 private:
  // Turns rows of `a` into whole words: floats, or bfloat16 with a zero after an odd last one.
  const char* stage(const char* from, Index rows, char* to) const {
    if (spec_.arithmetic == kFloats) {
      widen(spec_.a.element, from, rows * depth_, reinterpret_cast<float*>(to));
      return to;
    }
    const Index bytes = depth_ * sizeof(Brain);
    for (Index row = 0; row < rows; ++row) {
      std::memcpy(to + row * row_bytes_, from + row * bytes, bytes);
      store_as(to + row * row_bytes_ + bytes, Brain{});
    }
    return to;
  }

  const MatMul& spec_;
  const Index depth_, words_, row_bytes_;
  const bool stages_;
  const Area steps_, pixels_, scales_, panel_, rows_;
};

}  // namespace

Index matmul(const Command& command, const Context* context) {
  return execute<Multiplier>(command.matmul, command, context);
}

}  // namespace simd
