#include "sidecar/io/work_queue.h"

#include <sys/resource.h>
#include <unistd.h>

#include "sidecar/io/background.h"
#include "sidecar/io/threads.h"

namespace varve::io {
namespace {

constexpr std::chrono::seconds kPauseAfterFailure{1};

}  // namespace

WorkQueue::WorkQueue(const char* name, size_t threads, int niceness) {
  while (threads_.size() < threads) {
    threads_.emplace_back([this, name, niceness](const std::stop_token& stop) {
      name_thread(name);
      if (niceness != 0) ::setpriority(PRIO_PROCESS, ::gettid(), niceness);
      run(stop);
    });
  }
}

void WorkQueue::push(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  pushed_.notify_all();
}

void WorkQueue::run(const std::stop_token& stop) {
  const Background background;
  std::unique_lock lock(mutex_);
  while (pushed_.wait(lock, stop, [this] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    const bool is_done = job();
    lock.lock();
    if (is_done) continue;
    jobs_.push_back(std::move(job));
    pushed_.wait_for(lock, stop, kPauseAfterFailure, [] { return false; });
  }
}

}  // namespace varve::io
