// What every kernel is given: its memory and its threads.
#pragma once

extern "C" {
#pragma GCC visibility push(default)
#include "commands.h"
#pragma GCC visibility pop
}

#include "threads.h"
#include "vector/vector.h"

namespace simd {

constexpr Index kCacheLine = 64;
constexpr Index kVectorBytes = sizeof(Vec);
constexpr float kInfinity = __builtin_inff();

constexpr Index min(Index a, Index b) { return a < b ? a : b; }
constexpr Index max(Index a, Index b) { return a > b ? a : b; }
constexpr Index clamp(Index value, Index low, Index high) { return min(max(value, low), high); }
constexpr Index divide_up(Index value, Index unit) { return (value + unit - 1) / unit; }
constexpr Index round_up(Index value, Index unit) { return divide_up(value, unit) * unit; }
// A stride of at least `bytes` whose multiples fall into different sets of the caches.
constexpr Index skewed(Index bytes) { return (divide_up(bytes, kCacheLine) | 1) * kCacheLine; }
// The input cells that `outputs` neighbouring outputs read.
constexpr Index span(const Axis& axis, Index outputs) {
  return (outputs - 1) * axis.stride + max(axis.kernel - 1, 0) * axis.dilation + 1;
}

// A part of a command's scratch memory, with a copy for each thread unless `stride` is 0.
struct Area {
  Index offset = 0, stride = 0;
};

// Divides scratch memory. A kernel's constructor does this, so its size is known without running it.
class Scratch {
 public:
  explicit Scratch(const Command& command) : threads_(command.threads) {}
  Area shared(Index bytes) { return {std::exchange(size_, size_ + round_up(bytes, kCacheLine)), 0}; }
  Area per_thread(Index bytes) {
    const Index stride = round_up(bytes, kCacheLine);
    return {shared(stride * threads_).offset, stride};
  }
  Index size() const { return size_; }

 private:
  Index threads_, size_ = 0;
};

class Context {
 public:
  Context(char* memory, const Region* regions, Threads& pool, const Command& command)
      : memory_(memory), regions_(regions), pool_(pool), threads_(int(command.threads)), scratch_(command.scratch) {}

  template <class T = char>
  T* at(Address address) const {
    return address.region ? reinterpret_cast<T*>(memory_ + regions_[address.region].offset + address.offset) : nullptr;
  }

  template <class T = char>
  T* at(Area area, int thread = 0) const {
    return at<T>(Address{scratch_.region, scratch_.offset + area.offset + thread * area.stride});
  }

  int threads() const { return threads_; }

  // Calls `function(task, thread)` for each task, and waits.
  template <class F>
  void tasks(Index count, const F& function) const {
    pool_.run(threads_, count, function);
  }

  // Calls `function(begin, end, thread)` on a few ranges for each thread, which cover `count` small items.
  template <class F>
  void ranges(Index count, const F& function) const {
    const Index parts = min(count, threads_ == 1 ? 1 : 4 * threads_);
    tasks(parts, [&](Index part, int thread) { function(count * part / parts, count * (part + 1) / parts, thread); });
  }

  // Calls `function(plane, begin, end, thread)` until the rows of all planes, vectors of channels, are covered.
  // Threads divide whichever there are more of, pixels or channels. Convolutions do the same, so from layer to
  // layer most values stay in the cache of one core.
  template <class F>
  void planes(Index count, Index rows, Index row_pixels, const F& function) const {
    const Index parts = count < threads_ || rows * row_pixels >= count * kLanes ? min(threads_, rows) : 1;
    ranges(parts * count, [&](Index begin, Index end, int thread) {
      for (Index i = begin, part = begin / count, plane = begin % count; i < end; ++i) {
        function(plane, rows * part / parts, rows * (part + 1) / parts, thread);
        if (++plane == count) plane = 0, ++part;
      }
    });
  }

 private:
  char* memory_;
  const Region* regions_;
  Threads& pool_;
  int threads_;
  Address scratch_;
};

// Runs a command and returns the size of its scratch memory. Without a context it only returns the size.
using Kernel = Index(const Command& command, const Context* context);
Kernel convolution, winograd, depthwise, matmul, packed_matmul, attention, recurrent, elementwise, move, reduce,
    softmax, normalize, pooling, resample, sample, gather;

// For a class that is constructed from its part of the command and a `Scratch`, and has `run(context)`.
template <class Algorithm, class Spec>
Index execute(const Spec& spec, const Command& command, const Context* context) {
  Scratch scratch(command);
  const Algorithm algorithm(spec, scratch);
  if (context) algorithm.run(*context);
  return scratch.size();
}

inline Index turns(const Loops& loops) {
  Index count = 1;
  for (Index axis = 0; axis < loops.axes; ++axis) count *= loops.extents[axis];
  return count;
}

// Σ index·stride at one turn of the loops.
inline Index offset_at(const Loops& loops, const Index* strides, Index turn) {
  Index offset = 0;
  for (Index axis = loops.axes - 1; axis > 0; --axis) {
    offset += turn % loops.extents[axis] * strides[axis];
    turn /= loops.extents[axis];
  }
  return offset + turn * strides[0];
}

// Gives `offset_at` for one turn after another, without dividing.
class Odometer {
 public:
  Odometer(const Loops& loops, const Index* strides, Index turn)
      : loops_(loops), strides_(strides), offset_(offset_at(loops, strides, turn)) {
    for (Index axis = loops.axes - 1; axis >= 0; turn /= loops.extents[axis--])
      indices_[axis] = turn % loops.extents[axis];
  }

  Index offset() const { return offset_; }

  void advance() {
    for (Index axis = loops_.axes - 1; axis >= 0; --axis) {
      offset_ += strides_[axis];
      if (++indices_[axis] < loops_.extents[axis]) return;
      offset_ -= std::exchange(indices_[axis], 0) * strides_[axis];
    }
  }

 private:
  const Loops& loops_;
  const Index* strides_;
  Index offset_, indices_[8];
};

}  // namespace simd
