// Replays saved plans without Python: under an emulator, or with sanitizers.
//
//     replay < PLANS > MEMORIES
//
// A plan is a `Header`, then its launches, commands, regions and memory. Its memory after the run is written out.
#include <cstdio>
#include <cstdlib>
#include <new>
#include <vector>

extern "C" {
#include "commands.h"
}

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) (void(address), void(size))
#define ASAN_UNPOISON_MEMORY_REGION(address, size) (void(address), void(size))
#endif

namespace {

struct Header {
  Index command_bytes, launches, commands, regions, memory_bytes, threads, start, stop;
};

void require(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "replay: %s\n", complaint);
  std::exit(1);
}

template <class T>
void read(T* items, Index count) {
  require(!count || Index(std::fread(items, sizeof(T), count, stdin)) == count, "the plan ends early");
}

template <class T>
std::vector<T> read_all(Index count) {
  std::vector<T> items(count);
  read(items.data(), count);
  return items;
}

void replay(const Header& header) {
  require(header.command_bytes == sizeof(Command), "the plan is for another version");
  const auto launches = read_all<Launch>(header.launches);
  const auto commands = read_all<Command>(header.commands);
  const auto regions = read_all<Region>(header.regions);
  constexpr std::align_val_t kAlignment{64};
  char* memory = static_cast<char*>(operator new(header.memory_bytes, kAlignment));
  read(memory, header.memory_bytes);
  Engine* engine = layerscope_open(launches.data(), commands.data(), regions.data(), memory, header.threads);
  require(engine, "the threads cannot be started");
  for (Index index = header.start; index < header.stop; ++index) {
    const Launch& launch = launches[index];
    for (Index i = 0; i < launch.commands; ++i) {
      const Command& command = commands[launch.first_command + i];
      const Index room = regions[launch.first_region + command.scratch.region].size - command.scratch.offset;
      require(layerscope_scratch_bytes(&command) <= room, "the plan was sized by other kernels; build them again");
    }
    // AddressSanitizer lets a launch touch its own tensors, and nothing else in the arena.
    ASAN_POISON_MEMORY_REGION(memory, header.memory_bytes);
    for (Index i = 0; i < launch.regions; ++i) {
      const Region& region = regions[launch.first_region + i];
      ASAN_UNPOISON_MEMORY_REGION(memory + region.offset, region.size);
    }
    layerscope_run(engine, index, index + 1, nullptr);
  }
  layerscope_close(engine);
  ASAN_UNPOISON_MEMORY_REGION(memory, header.memory_bytes);
  std::fwrite(memory, 1, header.memory_bytes, stdout);
  std::fflush(stdout);
  operator delete(memory, kAlignment);
}

}  // namespace

int main() {
  for (Header header; std::fread(&header, sizeof header, 1, stdin) == 1;) replay(header);
}
