// Products of two row-major blobs.
#include "product.h"

namespace simd {
namespace {

class Multiplier {
 public:
  Multiplier(const MatMul& spec, Scratch& scratch)
      : spec_(spec),
        depth_(spec.depth),
        widens_(spec.arithmetic == kFloats && spec.a.element != kFp32),
        steps_(scratch.shared(depth_ * sizeof(Index))),
        pixels_(scratch.shared(spec.block_rows * sizeof(Index))),
        scales_(scratch.shared(divide_up(spec.columns, kLanes) * kVectorBytes)),
        panel_(scratch.per_thread(spec.chunk * depth_ * kVectorBytes)),
        rows_(scratch.per_thread(widens_ ? spec.block_rows * depth_ * sizeof(float) : 0)) {}

  void run(const Context& context) const {
    const View a(context, spec_.a), b(context, spec_.b);
    const Index columns = spec_.columns, word = word_bytes(spec_.arithmetic);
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

}  // namespace

Index matmul(const Command& command, const Context* context) {
  return execute<Multiplier>(command.matmul, command, context);
}

}  // namespace simd
