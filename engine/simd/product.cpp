#include "product.h"

#include <type_traits>

namespace simd {
namespace {

// Each kind of arithmetic says how to read weights and input words, and how many registers it needs on the side.
template <class Stored>
struct FloatDot {
  using Sum = Vec;
  using Weight = Stored;
  using Narrow = Inline<Stored>;
  static constexpr int kWordBytes = 4, kWeights = kLanes, kMaxBlocks = 4;
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  static constexpr int kSpare = 0;
#else
  static constexpr int kSpare = 1;
#endif
  static ALWAYS_INLINE Sum weights(const Weight* from) { return load(from); }
  static ALWAYS_INLINE Sum word(const char* from) { return splat(load_as<float>(from)); }
  static ALWAYS_INLINE Sum add(Sum sum, Sum x, Sum weights) { return add_product(sum, x, weights); }
};

struct VectorDot : FloatDot<float> {
  static constexpr int kMaxBlocks = kRegisters == 32 ? 4 : 3;
  static ALWAYS_INLINE Sum word(const char* from) { return load_as<Vec>(from); }
};

#ifdef LAYERSCOPE_DOT_BRAINS
struct BrainDot : FloatDot<Brain> {
  static constexpr int kWeights = 2 * kLanes;
  static ALWAYS_INLINE Sum weights(const Brain* from) { return load_as<Vec>(from); }
  static ALWAYS_INLINE Sum word(const char* from) { return Vec(Bits{} + load_as<uint32_t>(from)); }
  static ALWAYS_INLINE Sum add(Sum sum, Sum x, Sum weights) { return dot_brains(sum, Bits(x), Bits(weights)); }
};
#endif

template <class Stored>
struct HalfDot {
  using Sum = Halves;
  using Narrow = float;
  using Weight = Stored;
  static constexpr int kWordBytes = 2, kWeights = kLanes, kSpare = 1, kMaxBlocks = kHalfSpan > 1 ? 4 : 1;
  static ALWAYS_INLINE Sum weights(const Half* from, const Half* second = nullptr) { return load_halves(from, second); }
  static ALWAYS_INLINE Sum weights(const float* from, const float* second = nullptr) {
    return to_halves(load(from), load(kHalfSpan > 1 ? second : from));
  }
  static ALWAYS_INLINE Sum word(const char* from) { return splat_half(from); }
  static ALWAYS_INLINE Sum add(Sum sum, Sum x, Sum weights) { return add_half_product(sum, x, weights); }
};

template <class Stored>
struct PairDot {
  using Sum = Ints;
  using Narrow = float;
  using Weight = Stored;
  static constexpr int kWordBytes = 4, kWeights = 2 * kLanes, kSpare = 1, kMaxBlocks = 4;
  static ALWAYS_INLINE Sum weights(const int8_t* from) { return load_pairs(from); }
  static ALWAYS_INLINE Sum weights(const int16_t* from) { return load_as<Ints>(from); }
  static ALWAYS_INLINE Sum word(const char* from) { return Ints{} + load_as<int32_t>(from); }
  static ALWAYS_INLINE Sum add(Sum sum, Sum x, Sum weights) { return dot_pairs(sum, x, weights); }
};

#ifdef LAYERSCOPE_DOT_BYTES
struct ByteDot : PairDot<int8_t> {
  static constexpr int kWeights = 4 * kLanes, kSpare = 0;
  static ALWAYS_INLINE Sum weights(const int8_t* from) { return load_as<Ints>(from); }
  static ALWAYS_INLINE Sum add(Sum sum, Sum x, Sum weights) { return dot_bytes(sum, x, weights); }
};
#endif

constexpr int kMaxPixels = 8;  // each takes a general register
constexpr int kWidest = 4;
constexpr int kLinesAhead = kLanes / 4;  // cache lines of the next panel that each quad may fetch
constexpr int kUsualBlocks = kRegisters == 32 ? 4 : 2;

// How many blocks of channels one register of sums holds.
template <class Dot>
constexpr int kSpan = std::is_same_v<typename Dot::Sum, Halves> ? kHalfSpan : 1;

template <class Dot>
constexpr int tile_pixels(int blocks) {
  const Index across = divide_up(blocks, kSpan<Dot>);
  return int(min(kMaxPixels, (kRegisters - across - 1 - Dot::kSpare) / across));
}

// A few blocks of output channels, whose weights stay in the cache while all the pixels pass.
struct Panel {
  const Product& product;
  const Outlet& outlet;
  Index block, block_bytes;
  uintptr_t ahead;  // the weights of the next panel are fetched meanwhile, `ahead_step` bytes for each quad
  Index ahead_step;
};

template <class Dot, int kBlocks, int kPixels>
void tiles(Panel& panel, Index pixel, Index count) {
  using Sum = typename Dot::Sum;
  using Weight = typename Dot::Weight;
  constexpr bool kInteger = std::is_same_v<Sum, Ints>;
  constexpr int kAcross = divide_up(kBlocks, kSpan<Dot>);
  const Product& product = panel.product;
  const Index block_bytes = panel.block_bytes;
  const Index *const singles = product.steps + product.quads, *const end = singles + product.singles;
  uintptr_t ahead = panel.ahead;

  for (; count > 0; --count, pixel += kPixels) {
    const char* x[kPixels];
    UNROLL for (int m = 0; m < kPixels; ++m) x[m] = product.x + product.pixels[pixel + m];
    Sum sums[kAcross][kPixels];
    UNROLL for (int n = 0; n < kAcross; ++n) {
      Sum start{};
      if constexpr (kInteger) {
        if (product.starts) start = load_as<Ints>(product.starts + (panel.block + n) * kLanes);
      } else if constexpr (Dot::kWordBytes == sizeof(Half)) {  // here they are the bits of floats
        const auto of_block = [&](Index block) INLINE_LAMBDA {
          return load_as<Vec>(product.starts + (panel.block + min(block, kBlocks - 1)) * kLanes);
        };
        if (product.starts) start = to_halves(of_block(n * kHalfSpan), of_block(n * kHalfSpan + 1));
      }
      UNROLL for (int m = 0; m < kPixels; ++m) sums[n][m] = start;
    }

    const char* next = product.weights + panel.block * block_bytes;
    const auto add_word = [&](Index offset) INLINE_LAMBDA {
      const auto of_block = [&](Index n) INLINE_LAMBDA {
        return reinterpret_cast<const Weight*>(next + min(n, kBlocks - 1) * block_bytes);
      };
      Sum weights[kAcross];
      UNROLL for (int n = 0; n < kAcross; ++n) {
        if constexpr (kSpan<Dot> > 1) {
          weights[n] = Dot::weights(of_block(2 * n), of_block(2 * n + 1));
        } else {
          weights[n] = Dot::weights(of_block(n));
        }
      }
      UNROLL for (int m = 0; m < kPixels; ++m) {
        const Sum word = Dot::word(x[m] + offset);
        UNROLL for (int n = 0; n < kAcross; ++n) sums[n][m] = Dot::add(sums[n][m], word, weights[n]);
      }
      next += Dot::kWeights * sizeof(Weight);
    };
    const Index* step = product.steps;
    for (; !std::is_same_v<Dot, VectorDot> && step != singles; ++step) {
      UNROLL for (int line = 0; line < kLinesAhead; ++line) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + line * kCacheLine), 0, 2);
      }
      ahead += panel.ahead_step;
      UNROLL for (int word = 0; word < 4; ++word) add_word(*step + word * Dot::kWordBytes);
    }
    for (; step != end; ++step) add_word(*step);

    Vec results[kBlocks][kPixels];
    UNROLL for (int n = 0; n < kBlocks; ++n) {
      UNROLL for (int m = 0; m < kPixels; ++m) {
        if constexpr (kInteger) {
          results[n][m] = panel.outlet.scale ? to_floats(sums[n][m]) : Vec(sums[n][m]);
        } else if constexpr (std::is_same_v<Sum, Vec>) {
          results[n][m] = sums[n][m];
        } else {
          results[n][m] = to_floats(sums[n / kSpan<Dot>][m], n % kSpan<Dot>);
        }
      }
    }
    panel.outlet.template put<typename Dot::Narrow>(results, panel.block, pixel);
  }
  panel.ahead = ahead;
}

using Tiles = void (*)(Panel&, Index pixel, Index count);

// The kernels of one kind of arithmetic, by blocks and pixels.
struct Family {
  int max_blocks, max_pixels[kWidest + 1];
  Tiles kernels[kWidest + 1][kMaxPixels + 1];

  template <class Dot, int kBlocks = Dot::kMaxBlocks, int kPixels = tile_pixels<Dot>(kBlocks)>
  static constexpr Family of() {
    Family family{};
    if constexpr (kPixels > 1) {
      family = of<Dot, kBlocks, kPixels - 1>();
    } else if constexpr (kBlocks > 1) {
      family = of<Dot, kBlocks - 1>();
    }
    family.max_blocks = kBlocks;
    family.max_pixels[kBlocks] = kPixels;
    family.kernels[kBlocks][kPixels] = tiles<Dot, kBlocks, kPixels>;
    return family;
  }

  // How many of the `blocks` that are left the next panel takes. A last block on its own would starve the units.
  Index panel_blocks(Index blocks, Index pixels) const {
    if (pixels <= max_pixels[max_blocks]) return min(blocks, max_blocks);
    const Index usual = min(kUsualBlocks, max_blocks);
    if (blocks == usual + 1 && usual > 1) return 3;
    return min(blocks, usual);
  }
};

template <class Dot>
constexpr Family kFamily = Family::of<Dot>();

const Family& family_of(const Product& product) {
  switch (product.arithmetic) {
    case kFloats:
      if (product.weight_element == kFp32) return kFamily<FloatDot<float>>;
      return product.weight_element == kFp16 ? kFamily<FloatDot<Half>> : kFamily<FloatDot<Brain>>;
    case kVectors:
      return kFamily<VectorDot>;
    case kHalves:
      return product.weight_element == kFp16 ? kFamily<HalfDot<Half>> : kFamily<HalfDot<float>>;
#ifdef LAYERSCOPE_DOT_BRAINS
    case kBrains:
      return kFamily<BrainDot>;
#endif
#ifdef LAYERSCOPE_DOT_BYTES
    case kBytes:
    case kOffsetBytes:
      return kFamily<ByteDot>;
#endif
    default:
      return product.weight_element == kInt8 ? kFamily<PairDot<int8_t>> : kFamily<PairDot<int16_t>>;
  }
}

// Tiles differ by at most one pixel, so that none is too small to keep the units busy.
void run_panel(const Family& family, const Product& product, const Outlet& outlet, Index block, Index blocks,
               Index pixels) {
  const Index count = divide_up(pixels, family.max_pixels[blocks]), size = pixels / count, larger = pixels % count;
  const Index block_bytes = product.block_bytes();
  const Index step = min(kLinesAhead * kCacheLine, divide_up(blocks * block_bytes, max(1, count * product.quads)));
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(product.weights) + (block + blocks) * block_bytes;
  Panel panel{product, outlet, block, block_bytes, ahead, count > 1 ? step : 0};
  if (larger) family.kernels[blocks][size + 1](panel, 0, larger);
  family.kernels[blocks][size](panel, larger * (size + 1), count - larger);
}

}  // namespace

void Product::run(Index count, Index blocks, const Outlet& outlet) const {
  const Family& family = family_of(*this);
  for (Index block = 0, width; block < blocks; block += width) {
    width = family.panel_blocks(blocks - block, count);
    run_panel(family, *this, outlet, block, width, count);
  }
}

void Product::run(Index count, const Channels& channels, const Sink& sink, Index pixel) const {
  const Family& family = family_of(*this);
  alignas(kCacheLine) float buffer[kWidest * kRun * kLanes];
  Product part = *this;
  for (Index block = 0, width; block < channels.blocks(); block += width) {
    width = family.panel_blocks(channels.blocks() - block, count);
    const Channels panel = channels.part(block, width);
    part.weights = weights + panel.block * block_bytes();
    part.starts = starts ? starts + panel.block * kLanes : nullptr;
    const Index most = sink.is_direct(panel) ? count : divide_up(count, divide_up(count, kRun));
    for (Index first = 0; first < count; first += most) {
      const Index run = min(most, count - first);
      const Outlet outlet = sink.outlet(panel, pixel + first, run, buffer);
      part.pixels = pixels + first;
      run_panel(family, part, outlet, 0, width, run);
      sink.finish(outlet, panel, pixel + first, run);
    }
  }
}

void Product::run_narrow(Index count, const Channels& channels, const Sink& sink, Index pixel) const {
  constexpr Index kPixels = kRun / 2;
  alignas(kCacheLine) float lanes[kLanes][kPixels * kLanes];
  Outlet outlet;
  outlet.y = lanes[0];
  outlet.block_stride = kPixels * kLanes;
  Product part = *this;
  for (Index first = 0; first < count; first += kPixels) {
    const Index run = min(kPixels, count - first);
    part.pixels = pixels + first;
    part.run(run, channels.count, outlet);
    for (Index i = 0; i < run * kLanes; i += kLanes) {
      Vec rows[kLanes];
      UNROLL for (int n = 0; n < kLanes; ++n) rows[n] = load(lanes[min(n, channels.count - 1)] + i);
      store(lanes[0] + i, row_sums(rows));
    }
    sink.put(lanes[0], channels, pixel + first, run);
  }
}

}  // namespace simd
