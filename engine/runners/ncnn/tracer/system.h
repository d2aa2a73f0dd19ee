// What the tracer needs of the system. For Linux and Android it is declared here, so that building takes no headers.

#if defined _WIN32 || defined __APPLE__
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#else
typedef __SIZE_TYPE__ size_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
#define NULL ((void*)0)
void* realloc(void* block, size_t size);
char* getenv(const char* name);
int strcmp(const char* a, const char* b);
#endif

#ifdef _WIN32
#include <windows.h>

#define EXPORT __declspec(dllexport)
#define VKAPI __stdcall
static const char* const LOADERS[] = {"vulkan-1.dll", NULL};

static void* open_library(const char* path) { return LoadLibraryA(path); }
static void* find_symbol(void* library, const char* name) { return (void*)GetProcAddress(library, name); }

static int64_t now(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  int64_t seconds = ticks.QuadPart / frequency.QuadPart, rest = ticks.QuadPart % frequency.QuadPart;
  return seconds * 1000000000 + rest * 1000000000 / frequency.QuadPart;
}
#else
#ifdef __APPLE__
#include <dlfcn.h>
#include <time.h>

#define CLOCK CLOCK_UPTIME_RAW  // its CLOCK_MONOTONIC counts only microseconds
static const char* const LOADERS[] = {"libvulkan.dylib", "libvulkan.1.dylib", "libMoltenVK.dylib", NULL};
#else
enum { RTLD_LAZY = 1, CLOCK = 1 };
struct timespec {
  long tv_sec, tv_nsec;
};
void *dlopen(const char* path, int flags), *dlsym(void* library, const char* name);
int clock_gettime(int clock, struct timespec* now);
static const char* const LOADERS[] = {"libvulkan.so", "libvulkan.so.1", NULL};
#endif

#define EXPORT __attribute__((visibility("default")))
#define VKAPI  // 32-bit Android passes floats to Vulkan in its own way, but no function here takes one

static void* open_library(const char* path) { return dlopen(path, RTLD_LAZY); }
static void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}
#endif
