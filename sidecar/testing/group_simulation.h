// A group with one tenant, on a fake network, disk, clock, etcd and bucket. Its members run the
// real Node. The tenant is only a list of commits.
#pragma once

#include <cstdint>
#include <string>

namespace varve::group {

// What a run does without, to show that it would notice.
enum class Sabotage { kNone, kTermCheck, kInSyncRule, kSync };

struct Outcome {
  std::string violation;  // Empty if there was none.
  uint64_t commits = 0;
  uint64_t terms = 0;
  uint64_t crashes = 0;
  uint64_t lost_disks = 0;
};

// Plays one schedule of faults, mends them all, and waits until commits go on.
Outcome simulate(uint32_t seed, Sabotage sabotage = Sabotage::kNone);

}  // namespace varve::group
