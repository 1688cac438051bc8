#include "sidecar/branch/burst.h"

namespace varve::branch {

bool Burst::is_on(Lsn head, Clock::time_point now) {
  // WAL comes in lumps, so a shorter look would show nothing.
  constexpr std::chrono::milliseconds kShortestLook{150};
  if (const auto passed = now - seen_at_; passed >= kShortestLook) {
    const uint64_t least = passed / std::chrono::milliseconds(1) * (kLeastBytesPerSecond / 1000);
    if (head - head_ < least) began_ = head;
    head_ = head;
    seen_at_ = now;
  }
  return head_ > began_ && head - std::min(began_, caught_up_) < kMostBytes;
}

}  // namespace varve::branch
