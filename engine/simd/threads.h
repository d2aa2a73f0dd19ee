// A persistent pool of threads.
#pragma once

#include <cstdint>

namespace simd {

// Each thread starts on its own contiguous share of a job's tasks, so that it finds in its cache what it wrote in
// the job before, and then takes tasks from the ends of the others' shares. A job is over when its tasks are,
// not when every thread has turned up: a thread that the system does not schedule holds nobody back.
class Threads {
 public:
  using Task = void (*)(const void* closure, int64_t task, int thread);

  explicit Threads(int count);
  ~Threads();
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

  // The caller is thread 0. Only threads below `threads` take part.
  void run(int threads, int64_t tasks, Task task, const void* closure);

  template <class F>
  void run(int threads, int64_t tasks, const F& function) {
    const Task call = [](const void* closure, int64_t task, int thread) {
      (*static_cast<const F*>(closure))(task, thread);
    };
    run(threads, tasks, call, &function);
  }

 private:
  class State;
  State* state_;
};

}  // namespace simd
