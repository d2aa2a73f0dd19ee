// Which builds of the kernels this machine can run. The engine asks the library, and the build asks the program.
#include <cstdio>

#include "vector/processor.h"

// Their names between spaces, the fastest last.
extern "C" __attribute__((visibility("default"))) const char* layerscope_supported() {
  return simd::supported_builds();
}

#ifdef LAYERSCOPE_PROGRAM
int main() { std::fputs(layerscope_supported(), stdout); }
#endif
