// Products of two blobs that are packed along their batches, such as attention's heads. Each lane has one matrix.
#include "view.h"

namespace simd {
namespace {

constexpr int kMostRows = 4;  // sizes the scratch memory, which may depend on nothing but the vector's width
constexpr int kRows = kRegisters == 32 ? kMostRows : 3, kColumns = kRegisters == 32 ? 6 : 4;

// Vectors of `a` lie as [row][depth], and those of `b` at column·`across` + k·`down`.
struct Operands {
  const float *a, *b;
  Index depth, across, down, columns;
  float scale;
};

// Writes kHeight whole rows of `columns` vectors. The last tile of a row repeats its last column.
template <bool kHalf, int kHeight>
void tiles(const Operands& in, float* y) {
  for (Index first = 0; first < in.columns; first += kColumns) {
    Index columns[kColumns];
    UNROLL for (int n = 0; n < kColumns; ++n) columns[n] = min(first + n, in.columns - 1);
    std::conditional_t<kHalf, Halves, Vec> sums[kHeight][kColumns] = {};
    for (Index k = 0; k < in.depth; ++k) {
      Vec a[kHeight];
      UNROLL for (int m = 0; m < kHeight; ++m) a[m] = load(in.a + (m * in.depth + k) * kLanes);
      UNROLL for (int n = 0; n < kColumns; ++n) {
        const auto b = [&](Index at)
                           INLINE_LAMBDA { return load(in.b + (columns[at] * in.across + k * in.down) * kLanes); };
        UNROLL for (int m = 0; m < kHeight; ++m) {
          if constexpr (!kHalf) {
            sums[m][n] = add_product(sums[m][n], a[m], b(n));
          } else if (n % kHalfSpan == 0) {
            const Halves both = to_halves(b(n), b(min(n + 1, kColumns - 1)));
            sums[m][n] = add_half_product(sums[m][n], to_halves(a[m], a[m]), both);
          }
        }
      }
    }
    UNROLL for (int m = 0; m < kHeight; ++m) {
      UNROLL for (int n = 0; n < kColumns; ++n) {
        float* to = y + (m * in.columns + columns[n]) * kLanes;
        if constexpr (kHalf) {
          store(to, to_floats(sums[m][n - n % kHalfSpan], n % kHalfSpan) * in.scale);
        } else {
          store(to, sums[m][n] * in.scale);
        }
      }
    }
  }
}

// The matrices for a vector of results. Where several results share one, it goes into several lanes.
class Matrices {
 public:
  Matrices(const View& x, Index batches, Index batch)
      : x_(x), sharing_(batches / x.channels), first_(batch / sharing_) {
    for (int lane = 0; lane < kLanes && sharing_ > 1; ++lane)
      lanes_[lane] = int32_t((batch + lane) / sharing_ - first_);
  }

  void copy_to(float* to, Index pixel, Index count) const {
    x_.copy_to(to, first_, x_.lanes_from(first_), pixel, count);
    for (Index i = 0; i < count * kLanes && sharing_ > 1; i += kLanes) store(to + i, permute(load(to + i), lanes_));
  }

  const float* read(float* buffer, Index pixel, Index count) const {
    if (sharing_ == 1) return x_.read(buffer, first_, x_.lanes_from(first_), pixel, count);
    copy_to(buffer, pixel, count);
    return buffer;
  }

 private:
  const View& x_;
  const Index sharing_, first_;
  Ints lanes_{};
};

class PackedMultiplier {
 public:
  PackedMultiplier(const MatMul& spec, Scratch& scratch)
      : spec_(spec),
        panel_(scratch.per_thread(spec.chunk * spec.depth * kVectorBytes)),
        rows_(scratch.per_thread(kMostRows * spec.depth * kVectorBytes)),
        sums_(scratch.per_thread(kMostRows * spec.chunk * kVectorBytes)) {}

  void run(const Context& context) const {
    const View a(context, spec_.a), b(context, spec_.b), y(context, spec_.y);
    const Index chunks = divide_up(spec_.columns, spec_.chunk), blocks = divide_up(spec_.rows, spec_.block_rows);
    context.ranges(y.blocks() * blocks * chunks, [&](Index begin, Index end, int thread) {
      for (Index task = begin; task < end; ++task) {
        const Index batch = task / chunks / blocks * kLanes, row = task / chunks % blocks * spec_.block_rows;
        multiply(context, {a, spec_.batches, batch}, {b, spec_.batches, batch}, y, batch, row,
                 task % chunks * spec_.chunk, thread);
      }
    });
  }

 private:
  void multiply(const Context& context, const Matrices& a, const Matrices& b, const View& y, Index batch, Index row,
                Index column, int thread) const {
    const Index depth = spec_.depth, columns = min(spec_.chunk, spec_.columns - column);
    float *panel = context.at<float>(panel_, thread), *sums = context.at<float>(sums_, thread);
    Operands in{nullptr, panel, depth, 1, columns, columns, float(spec_.scale)};
    if (spec_.transpose_b) {
      in.b = b.read(panel, column * depth, columns * depth);
      in.across = depth, in.down = 1;
    }
    for (Index k = 0; k < depth && !spec_.transpose_b; ++k) {
      b.copy_to(panel + k * columns * kLanes, k * spec_.columns + column, columns);
    }
    const bool half = spec_.arithmetic == kHalves;
    for (Index last = min(row + spec_.block_rows, spec_.rows), rows; row < last; row += rows) {
      rows = !half && last - row >= kRows ? kRows : 1;
      in.a = a.read(context.at<float>(rows_, thread), row * depth, rows * depth);
      (half ? tiles<true, 1> : rows == 1 ? tiles<false, 1> : tiles<false, kRows>)(in, sums);
      for (Index m = 0; m < rows; ++m) {
        y.write(sums + m * columns * kLanes, batch, y.lanes_from(batch), (row + m) * spec_.columns + column, columns);
      }
    }
  }

  const MatMul& spec_;
  const Area panel_, rows_, sums_;
};

}  // namespace

Index packed_matmul(const Command& command, const Context* context) {
  return execute<PackedMultiplier>(command.matmul, command, context);
}

}  // namespace simd
