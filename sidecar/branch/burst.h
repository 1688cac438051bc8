// Tells a burst of WAL, such as a bulk load, from a flow that compaction has to keep up with.
#pragma once

#include <chrono>

#include "common/lsn.h"

namespace varve::branch {

// For one thread at a time.
class Burst {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr uint64_t kLeastBytesPerSecond = 32 << 20;
  static constexpr uint64_t kMostBytes = 384 << 20;

  Burst(Lsn head, Clock::time_point now)
      : caught_up_(head), began_(head), head_(head), seen_at_(now) {}

  // Judges by how far the head has moved since the last call.
  bool is_on(Lsn head, Clock::time_point now);
  // Until then, a new burst has only what the earlier ones left of the allowance.
  void note_caught_up() { caught_up_ = head_; }

 private:
  Lsn caught_up_;
  Lsn began_;
  Lsn head_;
  Clock::time_point seen_at_;
};

}  // namespace varve::branch
