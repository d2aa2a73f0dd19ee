// Times launches, without the time in which the system ran something else on their thread.
#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

namespace simd {

class Stopwatch {
 public:
  // Waits can be left out only if the calling thread does all the work.
  explicit Stopwatch(bool is_alone) : leaves_out_waits_(is_alone && has_fine_thread_clock()) { restart(); }

  // Returns the time since the last lap.
  double lap_ms() {
    const double now = wall_ms(), lap = now - lap_start_ms_;
    lap_start_ms_ = now;
    // The thread's clock costs a system call, so it is read only after a lap that is long enough to hide a wait.
    if (!leaves_out_waits_ || lap < kShortestWaitMs) return lap;
    const double passed = now - wall_start_ms_, ran_before = ran_start_ms_;
    restart();
    const double waited = passed - (ran_start_ms_ - ran_before);
    return lap - std::clamp(waited, 0.0, lap);
  }

 private:
  static constexpr double kShortestWaitMs = 0.1;

  static double wall_ms() {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
  }

  // Returns how long the calling thread has run, or 0 where the system does not tell.
  static double ran_ms() {
#if defined(CLOCK_THREAD_CPUTIME_ID) && !defined(_WIN32)
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return double(time.tv_sec) * 1e3 + double(time.tv_nsec) * 1e-6;
#else
    return 0;
#endif
  }

  // In some sandboxes the clock moves in ticks, whatever resolution it claims. support/usage.py makes the same test.
  static bool has_fine_thread_clock() {
    static const bool is_fine = [] {
      double last = ran_ms();
      for (int reading = 0; reading < 2; ++reading) {
        for (const double until = wall_ms() + 0.003; wall_ms() < until;) continue;
        const double next = ran_ms();
        if (next == last) return false;
        last = next;
      }
      return true;
    }();
    return is_fine;
  }

  // The wall clock is read last, so that the system call counts for no lap.
  void restart() {
    if (leaves_out_waits_) ran_start_ms_ = ran_ms();
    lap_start_ms_ = wall_start_ms_ = wall_ms();
  }

  const bool leaves_out_waits_;
  double lap_start_ms_ = 0, wall_start_ms_ = 0, ran_start_ms_ = 0;
};

}  // namespace simd
