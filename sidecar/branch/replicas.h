#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>

#include "common/lsn.h"

namespace varve::branch {

// What a branch's connected replicas still need.
class Replicas {
 public:
  struct Feedback {
    std::atomic<Lsn> replayed;       // It reads pages as of there.
    std::atomic<uint64_t> xmin = 0;  // See ReplicateRequest.
  };

  // The replica counts for as long as the result lives.
  std::shared_ptr<Feedback> add(Lsn replayed) {
    auto feedback = std::make_shared<Feedback>();
    feedback->replayed = replayed;
    const std::lock_guard lock(mutex_);
    all_.remove_if([](const auto& each) { return each.expired(); });
    all_.push_back(feedback);
    return feedback;
  }

  // Lsn::max() if there are none.
  Lsn slowest() const {
    Lsn least = Lsn::max();
    const std::lock_guard lock(mutex_);
    for (const auto& each : all_) {
      if (const auto feedback = each.lock()) least = std::min(least, feedback->replayed.load());
    }
    return least;
  }

  // 0 if none has any.
  uint64_t least_xmin() const {
    uint64_t least = 0;
    const std::lock_guard lock(mutex_);
    for (const auto& each : all_) {
      const auto feedback = each.lock();
      const uint64_t xmin = feedback ? feedback->xmin.load() : 0;
      if (xmin != 0 && (least == 0 || xmin < least)) least = xmin;
    }
    return least;
  }

 private:
  mutable std::mutex mutex_;
  std::list<std::weak_ptr<Feedback>> all_;
};

}  // namespace varve::branch
