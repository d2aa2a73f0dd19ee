#include "threads.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#ifdef __linux__
#include <sched.h>
#endif

#include "vector/processor.h"

namespace simd {
namespace {

// A waiting thread spins this often, then offers its core to others between looks, and at last sleeps.
constexpr int kSpins = 1000;
constexpr std::chrono::microseconds kPatience{1000};
constexpr int kApart = 128;  // bytes that keep two variables out of one prefetched pair of cache lines

#ifdef __linux__
int current_core() { return sched_getcpu(); }

// When the other cores have any work at all, Linux wakes a thread on its waker's core, and the two then take
// turns there for a tenth of a second. This moves the thread off `core`, and leaves its affinity as it was.
void leave_core(int core, int threads) {
  cpu_set_t allowed;
  if (core < 0 || core != current_core() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  if (CPU_COUNT(&allowed) < threads) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
int current_core() { return -1; }
void leave_core(int, int) {}
#endif

// The tasks that are left to one thread: the next in the low half of one word, the end in the high half.
class Share {
 public:
  void assign(uint64_t first, uint64_t end) { range_.store(end << 32 | first); }
  bool has_tasks() const { return is_open(range_.load()); }

  // Returns −1 if there are none.
  int64_t take(bool last) {
    for (uint64_t range = range_.load(); is_open(range);) {
      if (range_.compare_exchange_weak(range, last ? range - (uint64_t{1} << 32) : range + 1)) {
        return last ? (range >> 32) - 1 : uint32_t(range);
      }
    }
    return -1;
  }

 private:
  static bool is_open(uint64_t range) { return uint32_t(range) < range >> 32; }
  std::atomic<uint64_t> range_{0};
};

struct Worker {
  alignas(kApart) Share share;
  alignas(kApart) std::atomic<bool> asleep{false};
  std::mutex mutex;
  std::condition_variable alarm;
  int wakers_core = -1;
  std::thread thread;

  // Returns whether it was asleep.
  bool wake() {
    if (!asleep.load()) return false;
    const std::lock_guard<std::mutex> lock(mutex);
    wakers_core = current_core();
    asleep.store(false);
    alarm.notify_one();
    return true;
  }
};

}  // namespace

class Threads::State {
 public:
  explicit State(int count) : workers_(count) {}

  ~State() {
    closing_.store(true);
    for (Worker& worker : workers_) worker.wake();
    for (Worker& worker : workers_) {
      if (worker.thread.joinable()) worker.thread.join();
    }
  }

  void start() {
    for (int thread = 1; thread < int(workers_.size()); ++thread) {
      workers_[thread].thread = std::thread([this, thread] { serve(thread); });
    }
  }

  void run(int threads, int64_t tasks, Task task, const void* closure) {
    job_ = {task, closure, threads};
    unfinished_.store(tasks, std::memory_order_relaxed);
    for (int thread = threads - 1; thread >= 0; --thread) {
      workers_[thread].share.assign(tasks * thread / threads, tasks * (thread + 1) / threads);
    }
    bool woke = false;
    for (int thread = 1; thread < threads; ++thread) woke |= workers_[thread].wake();
    if (woke) std::this_thread::yield();  // one that was woken on this core gets its chance to leave
    work(0, workers_[0].share.take(false));
    for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0;) {
      if (spins < kSpins) {
        ++spins;
        relax();
      } else {
        std::this_thread::yield();
      }
    }
  }

 private:
  struct Job {
    Task task;
    const void* closure;
    int threads;
  };

  // A worker comes here only with a task in hand, so the job cannot end, or change, before it has reported.
  void work(int thread, int64_t task) {
    const Job job = job_;
    int64_t done = 0;
    for (; task >= 0; task = workers_[thread].share.take(false), ++done) job.task(job.closure, task, thread);
    for (int turn = 1; turn < job.threads; ++turn) {
      Share& other = workers_[(thread + turn) % job.threads].share;
      for (; (task = other.take(true)) >= 0; ++done) job.task(job.closure, task, thread);
    }
    unfinished_.fetch_sub(done, std::memory_order_release);
  }

  void serve(int thread) {
    const FlushSubnormals flush;
    Worker& self = workers_[thread];
    sleep(self);
    while (!closing_.load()) {
      if (const int64_t task = self.share.take(false); task >= 0) {
        work(thread, task);
      } else if (!await(self)) {
        sleep(self);
      }
    }
  }

  bool is_needed(const Worker& self) const { return self.share.has_tasks() || closing_.load(); }

  bool await(const Worker& self) const {
    for (int spins = 0; spins < kSpins; ++spins) {
      if (is_needed(self)) return true;
      relax();
    }
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!is_needed(self)) {
      if (std::chrono::steady_clock::now() > deadline) return false;
      std::this_thread::yield();
    }
    return true;
  }

  void sleep(Worker& self) const {
    std::unique_lock<std::mutex> lock(self.mutex);
    self.asleep.store(true);
    self.alarm.wait(lock, [&] { return !self.asleep.load() || is_needed(self); });
    self.asleep.store(false);
    const int core = self.wakers_core;
    lock.unlock();
    leave_core(core, int(workers_.size()));
  }

  std::vector<Worker> workers_;
  std::atomic<bool> closing_{false};
  alignas(kApart) Job job_{};
  alignas(kApart) std::atomic<int64_t> unfinished_{0};
};

Threads::Threads(int count) : state_(new State(count)) {
  try {
    state_->start();
  } catch (...) {
    delete state_;
    throw;
  }
}

Threads::~Threads() { delete state_; }

void Threads::run(int threads, int64_t tasks, Task task, const void* closure) {
  if (threads > 1 && tasks > 1) return state_->run(tasks < threads ? int(tasks) : threads, tasks, task, closure);
  for (int64_t index = 0; index < tasks; ++index) task(closure, index, 0);
}

}  // namespace simd
