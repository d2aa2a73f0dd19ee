// What the agent needs of the C library, declared here so that building it takes no NDK. It suits bionic and glibc.

typedef __SIZE_TYPE__ size_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT32_TYPE__ uint32_t;

#define NULL ((void*)0)
enum { RTLD_LAZY = 1, CLOCK_MONOTONIC = 1, POLLRDHUP = 0x2000, M_PURGE = -101, O_RDONLY = 0, O_WRONLY = 1 };
enum { SIGILL = 4, SIGSEGV = 11 };

struct timespec {
  long seconds, nanoseconds;
};
struct pollfd {
  int descriptor;
  short wanted, happened;
};
struct utsname {
  char system[65], node[65], release[65], version[65], machine[65], domain[65];
};

void *dlopen(const char* path, int flags), *dlsym(void* library, const char* name);
char* dlerror(void);
void *realloc(void* block, size_t size), free(void* block), *memcpy(void* to, const void* from, size_t size);
size_t strlen(const char* text);
int strcmp(const char* a, const char* b), snprintf(char* text, size_t size, const char* format, ...);
void* fmemopen(void* bytes, size_t size, const char* mode);
int fclose(void* file), open(const char* path, int flags, ...), close(int file), dup(int file), dup2(int from, int to);
long read(int file, void* bytes, size_t size), write(int file, const void* bytes, size_t size);
int access(const char* path, int mode), utimes(const char* path, const void* times), uname(struct utsname* name);
int clock_gettime(int clock, struct timespec* now), poll(struct pollfd* files, unsigned long count, int timeout);
int pthread_create(long* thread, const void* attributes, void* (*body)(void*), void* argument);
void* signal(int number, void* handler);
_Noreturn void _exit(int status);

#ifdef __ANDROID__
// In place of the NDK's start-up object: hands the initial stack to bionic, with empty lists of constructors.
int main(int count, char** arguments);
_Noreturn void __libc_init(void* stack, void* unused, int (*main)(int, char**), void* lists);

__attribute__((used)) static void start(void* stack) {
  static void* lists[8];
  __libc_init(stack, NULL, main, lists);
}
__attribute__((naked)) void _start(void) {
#if defined(__aarch64__)
  __asm__("mov x0, sp\nb start");
#elif defined(__x86_64__)
  __asm__("xor %ebp, %ebp\nmov %rsp, %rdi\nand $-16, %rsp\ncall start");
#else
  __asm__("mov r0, sp\nb start");
#endif
}
#endif
