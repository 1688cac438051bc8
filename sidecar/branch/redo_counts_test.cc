#include "sidecar/branch/redo_counts.h"

#include "common/testing.h"

namespace varve::branch {
namespace {

class RedoCountsTest : public testing::Test {
 protected:
  void redo(uint32_t block, uint64_t record, uint64_t lsn, int times = 1) {
    const redo::Job job{.key = {{}, block}, .records = {{Lsn{record}}}};
    while (times-- > 0) counts.add({&job, 1}, Lsn{lsn});
  }

  RedoCounts counts{Lsn{100}};
};

TEST_F(RedoCountsTest, ARangeIsTakenOnceWhenItHasBeenRedoneOften) {
  redo(130, 150, 200, 5);
  redo(255, 160, 300, 4);
  redo(256, 150, 200, 8);
  EXPECT_TRUE(counts.take(9, 10, 9).empty());
  const auto taken = counts.take(9, 9, 9);
  ASSERT_EQ(taken.size(), 1U);
  EXPECT_EQ(taken[0].first.block, 128U);
  EXPECT_EQ(taken[0].newest_record, Lsn{160});
  EXPECT_TRUE(counts.take(9, 1, 9).empty());
}

TEST_F(RedoCountsTest, NeitherWrittenPagesNorAnAncestorsCount) {
  redo(0, 150, 200, 8);
  redo(1, 250, 300);
  redo(500, 100, 300, 8);
  EXPECT_TRUE(counts.take(2, 1, 9).empty());
}

TEST_F(RedoCountsTest, ItIsBoundedAndKeepsWhatIsHot) {
  redo(0, 150, 200, 64);
  for (uint32_t range = 1; range < 2 * RedoCounts::kMostRanges; ++range)
    redo(range * RedoCounts::kRangePages, 150, 200);
  EXPECT_EQ(counts.take(8, 1, 9).size(), 1U);
  EXPECT_LE(counts.take(1, 1, SIZE_MAX).size(), RedoCounts::kMostRanges);
}

}  // namespace
}  // namespace varve::branch
