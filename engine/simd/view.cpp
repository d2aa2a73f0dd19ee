#include "view.h"

namespace simd {
namespace {

enum class RawByte : int8_t {};
using simd::load;
using simd::store;
ALWAYS_INLINE Vec load(const RawByte* from) { return load(reinterpret_cast<const int8_t*>(from)); }
ALWAYS_INLINE void store(RawByte* to, Vec x) { store_bytes(reinterpret_cast<int8_t*>(to), truncate(x)); }

// Only what becomes int8 is scaled: anything else may be bits that are just being moved.
template <class T>
ALWAYS_INLINE void store_scaled(T* to, Vec x, float) {
  store(to, x);
}
ALWAYS_INLINE void store_scaled(int8_t* to, Vec x, float scale) { store(to, x * scale); }

// Calls `function` with `data` as a pointer to its element type.
template <class F>
ALWAYS_INLINE void typed(Index element, const void* data, const F& function) {
  void* pointer = const_cast<void*>(data);
  switch (element) {
    case kFp32:
      return function(static_cast<float*>(pointer));
    case kFp16:
      return function(static_cast<Half*>(pointer));
    case kBf16:
      return function(static_cast<Brain*>(pointer));
    case kInt8:
      return function(static_cast<int8_t*>(pointer));
    case kInt32:
      return function(static_cast<int32_t*>(pointer));
    default:
      return function(static_cast<RawByte*>(pointer));
  }
}

template <class T>
__attribute__((noinline)) void load_run(const T* from, Index stride, Index count, float* to) {
  for (Index i = 0; i < count; ++i) store(to + i * kLanes, load(from + i * stride));
}

template <class T>
__attribute__((noinline)) void store_run(const float* from, Index count, T* to, Index stride, float scale) {
  for (Index i = 0; i < count; ++i) store_scaled(to + i * stride, load(from + i * kLanes), scale);
}

// Copies the first `bytes` of each of `count` records, in pieces whose sizes the compiler knows.
template <int kPiece = 2 * kLanes>
void copy_records(const char* from, Index from_stride, char* to, Index to_stride, Index bytes, Index count) {
  for (; bytes >= kPiece; bytes -= kPiece, from += kPiece, to += kPiece) {
    for (Index i = 0; i < count; ++i) std::memcpy(to + i * to_stride, from + i * from_stride, kPiece);
  }
  if constexpr (kPiece > 1) {
    if (bytes) copy_records<kPiece / 2>(from, from_stride, to, to_stride, bytes, count);
  }
}

// Moves stored elements between a view and `vectors`, a piece from each group that the channels touch.
void exchange_pieces(const View& view, bool reading, char* vectors, Index channel, Index lanes, Index pixel,
                     Index count) {
  const Index size = element_bytes(view.element), stride = view.pixel_stride * size;
  for (Index lane = 0, length; lane < lanes; lane += length) {
    length = min(lanes - lane, view.pack - view.lane_of(channel + lane));
    char *stored = view.address(channel + lane, pixel), *piece = vectors + lane * size;
    if (reading) {
      copy_records(stored, stride, piece, kLanes * size, length * size, count);
    } else {
      copy_records(piece, kLanes * size, stored, stride, length * size, count);
    }
  }
}

// Unpacked planes and vectors are each other's transposes. `count` is at least kLanes; the last square overlaps.
template <class T>
void load_planes(const T* from, Index stride, Index lanes, Index count, float* to) {
  for (Index next = 0; next < count; next += kLanes) {
    const Index first = min(next, count - kLanes);
    Vec square[kLanes];
    UNROLL for (int lane = 0; lane < kLanes; ++lane) square[lane] = load(from + min(lane, lanes - 1) * stride + first);
    transpose(square);
    UNROLL for (int i = 0; i < kLanes; ++i) store(to + (first + i) * kLanes, square[i]);
  }
}

template <class T>
void store_planes(const float* from, Index lanes, Index count, T* to, Index stride, float scale) {
  for (Index next = 0; next < count; next += kLanes) {
    const Index first = min(next, count - kLanes);
    Vec square[kLanes];
    UNROLL for (int i = 0; i < kLanes; ++i) square[i] = load(from + (first + i) * kLanes);
    transpose(square);
    for (Index lane = 0; lane < lanes; ++lane) store_scaled(to + lane * stride + first, square[lane], scale);
  }
}

}  // namespace

void widen(Index element, const void* from, Index count, float* to) {
  typed(element, from, [&](auto* values) {
    const Index whole = count / kLanes * kLanes;
    load_run(values, kLanes, count / kLanes, to);
    if (whole == count) return;
    std::remove_pointer_t<decltype(values)> stored[kLanes] = {};
    float last[kLanes];
    std::memcpy(stored, values + whole, (count - whole) * sizeof *values);
    load_run(stored, 0, 1, last);
    std::memcpy(to + whole, last, (count - whole) * sizeof *to);
  });
}

void narrow(Index element, const float* from, Index count, void* to, float scale) {
  typed(element, to, [&](auto* values) {
    const Index whole = count / kLanes * kLanes;
    store_run(from, count / kLanes, values, kLanes, scale);
    if (whole == count) return;
    std::remove_pointer_t<decltype(values)> stored[kLanes];
    float last[kLanes] = {};
    std::memcpy(last, from + whole, (count - whole) * sizeof *from);
    store_run(last, 1, stored, 0, scale);
    std::memcpy(values + whole, stored, (count - whole) * sizeof *values);
  });
}

void View::copy_to(float* to, Index channel, Index lanes, Index pixel, Index count) const {
  typed(element, address(channel, pixel), [&](auto* from) {
    if (lane_of(channel) + kLanes <= pack) return load_run(from, pixel_stride, count, to);
    if (pack == 1 && pixel_stride == 1 && count >= kLanes) return load_planes(from, group_stride, lanes, count, to);
    if (element == kFp32)
      return exchange_pieces(*this, true, reinterpret_cast<char*>(to), channel, lanes, pixel, count);
    std::remove_pointer_t<decltype(from)> stored[kRun * kLanes];
    for (Index first = 0; first < count; first += kRun) {
      const Index run = min(kRun, count - first);
      exchange_pieces(*this, true, reinterpret_cast<char*>(stored), channel, lanes, pixel + first, run);
      load_run(stored, kLanes, run, to + first * kLanes);
    }
  });
}

void View::write(const float* from, Index channel, Index lanes, Index pixel, Index count, float scale) const {
  typed(element, address(channel, pixel), [&](auto* to) {
    if (holds_vector(channel, lanes)) return store_run(from, count, to, pixel_stride, scale);
    if (pack == 1 && pixel_stride == 1 && count >= kLanes) {
      return store_planes(from, lanes, count, to, group_stride, scale);
    }
    if (element == kFp32) {
      char* vectors = reinterpret_cast<char*>(const_cast<float*>(from));
      return exchange_pieces(*this, false, vectors, channel, lanes, pixel, count);
    }
    std::remove_pointer_t<decltype(to)> stored[kRun * kLanes];
    for (Index first = 0; first < count; first += kRun) {
      const Index run = min(kRun, count - first);
      store_run(from + first * kLanes, run, stored, kLanes, scale);
      exchange_pieces(*this, false, reinterpret_cast<char*>(stored), channel, lanes, pixel + first, run);
    }
  });
}

}  // namespace simd
