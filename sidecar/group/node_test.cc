#include <gtest/gtest.h>

#include "common/posix.h"
#include "sidecar/testing/group_simulation.h"

namespace varve::group {
namespace {

uint32_t number_in(const char* variable, uint32_t otherwise) {
  const std::string text = environment(variable);
  return text.empty() ? otherwise : std::stoul(text);
}

// SCHEDULES and FIRST_SCHEDULE choose others.
TEST(Simulation, NoAcknowledgedCommitIsLostOrForked) {
  const uint32_t first = number_in("FIRST_SCHEDULE", 0);
  const uint32_t count = number_in("SCHEDULES", 500);
  Outcome total;
  for (uint32_t seed = first; seed < first + count; ++seed) {
    const Outcome outcome = simulate(seed);
    ASSERT_EQ(outcome.violation, "") << "in schedule " << seed;
    total.commits += outcome.commits;
    total.terms += outcome.terms;
    total.crashes += outcome.crashes;
    total.lost_disks += outcome.lost_disks;
  }
  fmt::print("{} schedules: {} commits, {} terms, {} crashes, {} lost disks\n", count,
             total.commits, total.terms, total.crashes, total.lost_disks);
  if (count < 100) return;
  EXPECT_GT(total.commits, 20 * count);
  EXPECT_GT(total.terms, 3 * count);
  EXPECT_GT(total.lost_disks, count / 2);
}

bool loses_or_forks(Sabotage sabotage) {
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    const std::string violation = simulate(seed, sabotage).violation;
    for (const char* harm : {"without a commit", "forked", "deposed"}) {
      if (violation.find(harm) != std::string::npos) return true;
    }
  }
  return false;
}

TEST(Simulation, FailsWithoutTheTermCheck) { EXPECT_TRUE(loses_or_forks(Sabotage::kTermCheck)); }
TEST(Simulation, FailsWithoutTheInSyncRule) { EXPECT_TRUE(loses_or_forks(Sabotage::kInSyncRule)); }
TEST(Simulation, FailsWithoutTheSync) { EXPECT_TRUE(loses_or_forks(Sabotage::kSync)); }

}  // namespace
}  // namespace varve::group
