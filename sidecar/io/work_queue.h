#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace varve::io {

// Threads for jobs whose I/O gives way to reads. Jobs that have not begun at its end are
// dropped.
class WorkQueue {
 public:
  // Returns false to be run again after a pause. Must not throw.
  using Job = std::function<bool()>;

  // A greater `niceness` leaves more of the processors to others.
  WorkQueue(const char* name, size_t threads, int niceness);

  void push(Job job);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any pushed_;
  std::deque<Job> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace varve::io
