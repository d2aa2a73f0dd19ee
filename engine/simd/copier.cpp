// Copies on several threads. One core moves only a few gigabytes a second, far less than a GPU's bus.
#include <algorithm>
#include <cstring>
#include <mutex>

#include "threads.h"

// The first call settles the number of threads.
extern "C" __attribute__((visibility("default"))) void layerscope_copy(char* to, const char* from, int64_t bytes,
                                                                       int threads) try {
  constexpr int64_t kPiece = 64 << 10;
  static const int count = threads;
  static simd::Threads& pool = *new simd::Threads(count);  // never joined, which a forked child could not do
  static std::mutex busy;
  const std::lock_guard<std::mutex> lock(busy);
  pool.run(count, (bytes + kPiece - 1) / kPiece, [=](int64_t piece, int) {
    std::memcpy(to + piece * kPiece, from + piece * kPiece, std::min(kPiece, bytes - piece * kPiece));
  });
} catch (...) {
  std::memcpy(to, from, bytes);
}
