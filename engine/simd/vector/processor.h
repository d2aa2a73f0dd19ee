// The processor beyond its vectors: what it can run, its floating-point mode, and how to wait on it.
#pragma once

#include <cstdint>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#include <emmintrin.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace simd {

#if defined(__x86_64__) || defined(__i386__)

inline void relax() { _mm_pause(); }
inline uintptr_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uintptr_t mode) { _mm_setcsr(unsigned(mode)); }
constexpr uintptr_t kFlushSubnormals = 0x8040;

inline const char* supported_builds() {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, basic = 0, extended = 0, more = 0, newest = 0, saved = 0;
  __get_cpuid(1, &a, &b, &basic, &d);
  if (__get_cpuid_count(7, 0, &a, &extended, &more, &d) && a >= 1) __get_cpuid_count(7, 1, &newest, &b, &c, &d);
  // Wide registers are usable only if the operating system saves them.
  if (has(basic, bit_OSXSAVE)) asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has(basic, bit_AVX) || !has(saved, 0x6)) return "generic sse2";
  if (!has(basic, bit_F16C)) return "generic sse2 avx";
  if (!has(basic, bit_FMA) || !has(extended, bit_AVX2)) return "generic sse2 avx avxf16c";
  const bool avx512 = has(saved, 0xE6) && has(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
  // AMD's processors multiply bfloat16 twice as fast as floats. Intel's take more steps for it, so they keep to floats.
  __get_cpuid(0, &a, &b, &c, &d);
  const bool fast_bf16 = has(newest, 1u << 5) && b == signature_AMD_ebx;
  static const char* const kNames[4][2] = {
      {"generic sse2 avx avxf16c avx2", "generic sse2 avx avxf16c avx2 avxvnni"},
      {"generic sse2 avx avxf16c avx2 avx512", "generic sse2 avx avxf16c avx2 avxvnni avx512"},
      {"generic sse2 avx avxf16c avx2 avx512 avx512vnni", "generic sse2 avx avxf16c avx2 avxvnni avx512 avx512vnni"},
      {"generic sse2 avx avxf16c avx2 avx512 avx512vnni avx512bf16",
       "generic sse2 avx avxf16c avx2 avxvnni avx512 avx512vnni avx512bf16"}};
  const int level = !avx512 ? 0 : !has(more, bit_AVX512VNNI) ? 1 : fast_bf16 ? 3 : 2;
  return kNames[level][has(newest, 1u << 4)];
}

#elif defined(__aarch64__)

inline void relax() { asm volatile("yield"); }
inline uintptr_t float_mode() {
  uintptr_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uintptr_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
constexpr uintptr_t kFlushSubnormals = 1 << 24;

inline const char* supported_builds() {
#if defined(__APPLE__)
  const bool recent = true;
#elif defined(__linux__)
  constexpr unsigned long kHalvesAndDotProduct = 1 << 10 | 1 << 20;
  const bool recent = (getauxval(AT_HWCAP) & kHalvesAndDotProduct) == kHalvesAndDotProduct;
#else
  const bool recent = false;
#endif
  return recent ? "generic neon neon82" : "generic neon";
}

#else

inline void relax() {}
inline uintptr_t float_mode() { return 0; }
inline void set_float_mode(uintptr_t) {}
constexpr uintptr_t kFlushSubnormals = 0;

inline const char* supported_builds() {
#if defined(__arm__) && defined(__linux__)
  constexpr unsigned long kNeonAndFusedMultiplyAdd = 1 << 12 | 1 << 16;
  if ((getauxval(AT_HWCAP) & kNeonAndFusedMultiplyAdd) == kNeonAndFusedMultiplyAdd) return "generic neon";
#endif
  return "generic";
}

#endif

// While it lives, this thread takes subnormal numbers as zero. They are up to a hundred times slower.
class FlushSubnormals {
 public:
  FlushSubnormals() { set_float_mode(before_ | kFlushSubnormals); }
  ~FlushSubnormals() { set_float_mode(before_); }

 private:
  const uintptr_t before_ = float_mode();
};

}  // namespace simd
