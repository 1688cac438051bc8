#pragma once

#include <map>

#include "sidecar/io/work_queue.h"
#include "sidecar/redo/async_redo.h"

namespace varve::api {

// The event loops, and which of them each channel gets.
class Loops {
 public:
  struct Place {
    std::shared_ptr<io::Loop> loop;
    std::shared_ptr<redo::AsyncRedo> async_redo;
    io::WorkQueue* fetches = nullptr;  // For the reads that the loop must not wait for.
  };

  // Makes as many as the kernel allows, and logs why if that is fewer.
  Loops(size_t count, bool poll, bool has_bucket);

  size_t size() const { return loops_.size(); }
  // Whether each of them takes a turn soon.
  bool are_responsive() const;
  // On the loop that has the fewest. The place must not outlive the tenant's pool.
  Place take_place(redo::Pool& pool);

 private:
  std::vector<std::shared_ptr<io::Loop>> loops_;
  io::WorkQueue fetches_;
  std::mutex mutex_;
  std::map<std::pair<io::Loop*, redo::Pool*>, std::weak_ptr<redo::AsyncRedo>> async_redos_;
};

}  // namespace varve::api
