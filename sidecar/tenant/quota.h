// How much a tenant may store.
#pragma once

#include <algorithm>
#include <atomic>

#include "common/error.h"

namespace varve::tenant {

class Quota {
 public:
  // A limit of 0 is none.
  void set(uint64_t limit_bytes, uint64_t used_bytes) {
    used_ = used_bytes;
    limit_ = limit_bytes;
  }

  // Computes then let no table grow.
  bool is_reached() const { return limit_ != 0 && used_ >= limit_; }
  Error reached() const {
    return Error(Code::kRefused, "the tenant stores {} MB, and its quota is {} MB", used_ >> 20,
                 limit_ >> 20)
        .with_hint(
            "Raise the quota, or delete data or branches, shorten the retention and run \"varve "
            "gc\".");
  }

  // For WAL and skeletons. There is a margin, since it takes WAL to delete data.
  void require_room() const {
    constexpr uint64_t kLeastMarginBytes = 32 << 20;
    const uint64_t limit = limit_;
    if (limit != 0 && used_ >= limit + std::max(limit / 10, kLeastMarginBytes)) throw reached();
  }

 private:
  std::atomic<uint64_t> limit_ = 0;
  std::atomic<uint64_t> used_ = 0;
};

}  // namespace varve::tenant
