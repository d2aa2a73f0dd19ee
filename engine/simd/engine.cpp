// The C interface: replays launches, and measures the machine's ceilings.
#include <chrono>
#include <optional>

#include "context.h"
#include "stopwatch.h"
#include "vector/processor.h"

struct Engine {
  const Launch* launches;
  const Command* commands;
  const Region* regions;
  char* memory;
  simd::Threads threads;
  bool has_one_thread;
};

namespace {

using namespace simd;
using Clock = std::chrono::steady_clock;

// In the order of the kinds of command.
constexpr Kernel* kKernels[] = {convolution, winograd,    depthwise, matmul, packed_matmul, attention,
                                recurrent,   elementwise, move,      reduce, softmax,       normalize,
                                pooling,     resample,    sample,    gather};

// The shortest time in which `threads` threads each did `work(thread)`; infinite if they cannot be started.
template <class F>
double best_seconds(Index threads, const F& work) try {
  Threads pool{int(threads)};
  double best = kInfinity;
  for (int round = 0; round < 24; ++round) {
    const auto start = Clock::now();
    pool.run(int(threads), threads, [&](Index task, int) { work(task); });
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    best = seconds < best ? seconds : best;
  }
  return best;
} catch (...) {
  return kInfinity;
}

// The compiler must compute what goes in here.
void keep(Vec value) { [[maybe_unused]] volatile Vec kept = value; }

}  // namespace

Engine* layerscope_open(const Launch* launches, const Command* commands, const Region* regions, char* memory,
                        Index threads) try {
  return new Engine{launches, commands, regions, memory, Threads(int(threads)), threads == 1};
} catch (...) {
  return nullptr;
}

void layerscope_close(Engine* engine) { delete engine; }

void layerscope_run(Engine* engine, Index start, Index stop, double* times_ms) {
  const FlushSubnormals flush;
  std::optional<Stopwatch> stopwatch;
  if (times_ms) stopwatch.emplace(engine->has_one_thread);
  for (Index index = start; index < stop; ++index) {
    const Launch& launch = engine->launches[index];
    for (Index i = 0; i < launch.commands; ++i) {
      const Command& command = engine->commands[launch.first_command + i];
      const Context context(engine->memory, engine->regions + launch.first_region, engine->threads, command);
      kKernels[command.kind](command, &context);
    }
    if (times_ms) times_ms[index] = stopwatch->lap_ms();
  }
}

Index layerscope_scratch_bytes(const Command* command) { return kKernels[command->kind](*command, nullptr); }

double layerscope_peak_gflops(Index threads) {
  constexpr int kSums = kRegisters * 3 / 4, kRounds = 200000;
  const double seconds = best_seconds(threads, [](Index thread) {
    const Vec factor = splat(1 / float(thread + 2));
    Vec sums[kSums];
    UNROLL for (int i = 0; i < kSums; ++i) sums[i] = factor * float(i + 3);
    for (int round = 0; round < kRounds; ++round) {
      UNROLL for (int i = 0; i < kSums; ++i) sums[i] = sums[i] * factor + factor;
    }
    UNROLL for (int i = 0; i < kSums; ++i) keep(sums[i]);
  });
  return 2e-9 * kLanes * kSums * kRounds * double(threads) / seconds;
}

double layerscope_peak_bandwidth(Index threads, const char* memory, Index bytes) {
  constexpr int kStreams = 4;
  const Index stream = bytes / threads / kStreams / kVectorBytes * kVectorBytes;
  const double seconds = best_seconds(threads, [=](Index thread) {
    const char* from = memory + thread * kStreams * stream;
    Bits seen{};
    for (Index i = 0; i < stream; i += kVectorBytes) {
      UNROLL for (int k = 0; k < kStreams; ++k) seen |= load_as<Bits>(from + k * stream + i);
    }
    keep(Vec(seen));
  });
  return 1e-9 * double(kStreams * stream * threads) / seconds;
}
