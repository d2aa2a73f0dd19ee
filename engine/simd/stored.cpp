// Measures and converts blobs as they are stored: in any packing and precision, a tile at a time, on several threads.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <type_traits>
#include <vector>

#include "threads.h"
#include "vector/processor.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
// A hot function has copies for AVX-512 and AVX2. It is called, never inlined, which keeps the build short.
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12
#define HOT __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define HOT
#endif

// ir/stored_library.py declares these again.
enum Element { kFp32, kFp16, kBf16, kInt8, kFp64 };
struct Blob {
  void* data;
  int element, pack;
};
struct Survey {
  double largest;
  int64_t nonfinite, tiny;
};
struct Sums {
  Survey sides[2];
  double largest_gap, gaps, own, base, product;
};

namespace {

constexpr int kRows = 16, kTile = 4096, kTilesOfATask = 16;  // every packing divides kRows

template <class To, class From>
To bits(From value) {
  To result;
  std::memcpy(&result, &value, sizeof result);
  return result;
}

template <int N>
using Fixed = std::integral_constant<int, N>;

// Without a branch, so that loops become vectors.
uint32_t pick(bool first, uint32_t a, uint32_t b) { return b ^ ((a ^ b) & -uint32_t(first)); }

float from_half(uint16_t half) {
  const uint32_t rest = half & 0x7FFF, subnormal = bits<uint32_t>(float(int32_t(rest)) * 0x1p-24f);
  const uint32_t normal = (rest << 13) + pick(rest >= 0x7C00, 224 << 23, 112 << 23);
  return bits<float>(uint32_t(half & 0x8000) << 16 | pick(rest < 0x400, subnormal, normal));
}

uint16_t to_half(float value) {
  const uint32_t all = bits<uint32_t>(value), rest = all & 0x7FFFFFFF;
  const uint32_t subnormal = bits<uint32_t>(bits<float>(rest) + 0.5f) - (126 << 23);
  const uint32_t normal = (rest - (112 << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
  const uint32_t finite = pick(rest < 113 << 23, subnormal, normal), beyond = pick(rest > 255 << 23, 0x7E00, 0x7C00);
  return uint16_t((all >> 16 & 0x8000) | pick(rest < 143 << 23, finite, beyond));
}

uint16_t to_bfloat(float value) {
  const uint32_t all = bits<uint32_t>(value);
  return uint16_t(pick((all & 0x7FFFFFFF) > 255 << 23, 0x7FC0, (all + 0x7FFF + (all >> 16 & 1)) >> 16));
}

// In a tile, each four rows are interleaved, and rows past the blob's end are zeros. A blob of one row stays as it is.
struct Tile {
  int64_t row, column, inner;
  int rows, columns;
  bool flat;
  int size() const { return (flat ? 1 : (rows + 3) & ~3) * columns; }
  int64_t start(int r, int pack) const { return (row + r - r % pack) * inner + column * pack + r % pack; }

  // Calls `move` with each value's place in the tile and in a blob. Of a wide packing, that includes padding.
  template <class F>
  void each(int pack, const F& move) const {
    for (int r = 0; r < rows; r += 4) {
      const int64_t in_tile = r * columns, in_blob = start(r, pack);
      const auto interleaved = [&](auto step, auto lane_step, auto lanes) {
        for (int64_t i = 0; i < columns; ++i) {
          for (int lane = 0; lane < lanes; ++lane) move(in_tile + 4 * i + lane, in_blob + i * step + lane * lane_step);
        }
      };
      if (flat || pack == 4) {
        for (int64_t i = 0; i < (flat ? 1 : 4) * columns; ++i) move(in_tile + i, in_blob + i);
      } else if (pack > 4) {
        interleaved(pack, Fixed<1>(), Fixed<4>());
      } else if (r + 4 <= rows) {
        interleaved(Fixed<1>(), inner, Fixed<4>());
      } else {
        interleaved(1, inner, rows - r);
      }
    }
  }
};

struct Tiling {
  int64_t outer, inner;
  bool flat;
  int64_t width = flat ? kTile : kTile / kRows, across = (inner + width - 1) / width;
  int64_t count = (outer + kRows - 1) / kRows * across, tasks = (count + kTilesOfATask - 1) / kTilesOfATask;

  template <class F>
  void each(int64_t task, const F& function) const {
    for (int64_t at = task * kTilesOfATask; at < std::min(count, (task + 1) * kTilesOfATask); ++at) {
      const int64_t row = at / across * kRows, column = at % across * width;
      const int rows = int(std::min<int64_t>(kRows, outer - row)), columns = int(std::min(width, inner - column));
      function(Tile{row, column, inner, rows, columns, flat});
    }
  }
};

template <class Word>
HOT void gather(const Blob& blob, const Tile tile, Word* __restrict to) {
  const auto* from = static_cast<const Word*>(blob.data);
  tile.each(blob.pack, [&](int64_t here, int64_t there) { to[here] = from[there]; });
  for (int r = tile.rows; !tile.flat && r % 4; ++r) {
    for (int i = 0; i < tile.columns; ++i) to[(r & ~3) * tile.columns + 4 * i + r % 4] = 0;
  }
}

template <class Word>
HOT void scatter(const Blob& blob, const Tile tile, const Word* __restrict from) {
  auto* to = static_cast<Word*>(blob.data);
  tile.each(blob.pack, [&](int64_t here, int64_t there) { to[there] = from[here]; });
}

// The tile's values. `room` holds them unless they lie so already.
template <class T>
HOT const T* load(const Blob& blob, const Tile& tile, T* room) {
  if (tile.flat && blob.element == (sizeof(T) == 4 ? kFp32 : kFp64)) return static_cast<T*>(blob.data) + tile.column;
  const auto widen = [&](auto type, auto convert) {
    decltype(type) gathered[kTile];
    gather(blob, tile, gathered);
    for (int i = 0, size = tile.size(); i < size; ++i) room[i] = T(convert(gathered[i]));
  };
  const auto same = [](auto value) { return value; };
  if (blob.element == kFp32) widen(float(), same);
  if (blob.element == kFp16) widen(uint16_t(), [](uint16_t value) { return from_half(value); });
  if (blob.element == kBf16) widen(uint16_t(), [](uint32_t value) { return bits<float>(value << 16); });
  if (blob.element == kInt8) widen(int8_t(), same);
  if (blob.element == kFp64) widen(double(), same);
  return room;
}

HOT void store(const Blob& blob, Tile tile, const float* values) {
  const int size = tile.size();
  tile.rows = (tile.rows + blob.pack - 1) / blob.pack * blob.pack;  // its padding gets zeros
  const auto narrow = [&](auto convert) {
    using Stored = decltype(convert(0.f));
    Stored narrowed[kTile];
    for (int i = 0; i < size; ++i) narrowed[i] = convert(values[i]);
    std::fill(narrowed + size, narrowed + tile.size(), Stored());
    scatter(blob, tile, narrowed);
  };
  if (blob.element == kFp32) narrow([](float value) { return value; });
  if (blob.element == kFp16) narrow([](float value) { return to_half(value); });
  if (blob.element == kBf16) narrow([](float value) { return to_bfloat(value); });
  if (blob.element == kInt8) narrow([](float value) { return int8_t(value); });
}

void add(Survey& to, const Survey& more) {
  to = {std::max(to.largest, more.largest), to.nonfinite + more.nonfinite, to.tiny + more.tiny};
}

// Magnitudes are ordered as their bits are. Returns whether all are finite.
template <class T>
bool survey(const T* values, int count, Survey& total) {
  using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  const Bits infinity = bits<Bits>(T(INFINITY)), least_normal_half = bits<Bits>(T(0x1p-14));
  Bits largest = 0, finite = 0, tiny = 0;
  for (int i = 0; i < count; ++i) {
    const Bits size = bits<Bits>(std::abs(values[i]));
    largest = std::max(largest, size & -Bits(size < infinity));
    finite += size < infinity;
    tiny += (size > 0) & (size < least_normal_half);
  }
  add(total, {bits<T>(largest), count - finite, tiny});
  return finite == count;
}

template <class T>
void sum_up(const T* a, const T* b, int count, Sums& total) {
  double largest = 0, gaps = 0, own = 0, base = 0, product = 0;
#pragma omp simd reduction(+ : gaps, own, base, product) reduction(max : largest)
  for (int i = 0; i < count; ++i) {
    const double x = a[i], y = b[i], gap = std::abs(x - y);
    largest = gap > largest ? gap : largest;
    gaps += gap * gap, own += x * x, base += y * y, product += x * y;
  }
  total.largest_gap = std::max(total.largest_gap, largest);
  total.gaps += gaps, total.own += own, total.base += base, total.product += product;
}

template <class T>
void measure_tile(const Blob& first, const Blob& second, const Tile& tile, Sums& total) {
  T rooms[2][kTile];
  const T* a = load(first, tile, rooms[0]);
  const bool finite = survey(a, tile.size(), total.sides[0]);
  if (!second.data) return;
  const T* b = load(second, tile, rooms[1]);
  if (survey(b, tile.size(), total.sides[1]) && finite) return sum_up(a, b, tile.size(), total);
  for (int i = 0; i < tile.size(); ++i) {
    const bool counts = std::isfinite(a[i]) && std::isfinite(b[i]);
    if (!counts && a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) total.largest_gap = INFINITY;
    rooms[0][i] = counts ? a[i] : 0, rooms[1][i] = counts ? b[i] : 0;
  }
  sum_up(rooms[0], rooms[1], tile.size(), total);
}

HOT void measure_task(const Blob& a, const Blob& b, Tiling tiling, int64_t task, Sums& total) {
  const bool wide = a.element == kFp64 || b.element == kFp64;
  tiling.each(task, [&](const Tile& tile) {
    wide ? measure_tile<double>(a, b, tile, total) : measure_tile<float>(a, b, tile, total);
  });
}

void convert_task(const Blob& to, const Blob& from, Tiling tiling, int64_t task) {
  float room[kTile];
  tiling.each(task, [&](const Tile& tile) { store(to, tile, load(from, tile, room)); });
}

// The first large call settles the number of threads.
simd::Threads* pool(int& threads) {
  static const int count = threads;
  static simd::Threads* const started = []() -> simd::Threads* {
    try {
      return new simd::Threads(count);  // never joined, which a forked child could not do
    } catch (...) {
      return nullptr;
    }
  }();
  threads = count;
  return started;
}

std::mutex busy;

template <class F>
void in_parallel(int threads, int64_t tasks, const F& function) {
  if (simd::Threads* workers = tasks > 2 ? pool(threads) : nullptr) {
    const std::lock_guard<std::mutex> lock(busy);
    return workers->run(threads, tasks, [&](int64_t task, int thread) {
      if (thread) simd::set_float_mode(simd::float_mode() & ~simd::kFlushSubnormals);
      function(task);
    });
  }
  for (int64_t task = 0; task < tasks; ++task) function(task);
}

}  // namespace

// `b` may have no data. NaN or infinity that the sides do not share makes the largest gap infinite.
EXPORT Sums layerscope_measure(Blob a, Blob b, int64_t outer, int64_t inner, int threads) {
  const Tiling tiling{outer, inner, outer == 1 && a.pack == 1 && b.pack == 1};
  std::vector<Sums> parts(tiling.tasks);  // added in order, so that the threads do not change the result
  in_parallel(threads, tiling.tasks, [&](int64_t task) { measure_task(a, b, tiling, task, parts[task]); });
  Sums total{};
  for (const Sums& part : parts) {
    add(total.sides[0], part.sides[0]), add(total.sides[1], part.sides[1]);
    total.largest_gap = std::max(total.largest_gap, part.largest_gap);
    total.gaps += part.gaps, total.own += part.own, total.base += part.base, total.product += part.product;
  }
  return total;
}

EXPORT void layerscope_convert(Blob to, Blob from, int64_t outer, int64_t inner, int threads) {
  const Tiling tiling{outer, inner, outer == 1 && to.pack == 1 && from.pack == 1};
  in_parallel(threads, tiling.tasks, [&](int64_t task) { convert_task(to, from, tiling, task); });
}
