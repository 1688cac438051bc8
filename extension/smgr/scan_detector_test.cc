#include "extension/smgr/scan_detector.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace varve::smgr {
namespace {

// Plays the reader's part, and counts how reads and wishes met.
class ScanDetectorTest : public testing::Test {
 protected:
  void read(uint32_t relation, uint32_t block, uint32_t count = 1) {
    const ForkId file{{{}, relation}};
    const bool surprised = missed && !ahead.contains({file, block + count - 1});
    const auto advice =
        detector.note({{file, block}, count, missed, surprised, parallel}, max_window);
    for (int64_t i = 0; i < advice.unwanted.count; ++i) ahead.erase({file, advice.unwanted[i]});
    for (uint32_t i = 0; i < count; ++i) ++(ahead.erase({file, block + i}) > 0 ? ready : waited);
    for (int64_t i = 0; i < advice.wanted.count; ++i) ahead.insert({file, advice.wanted[i]});
    fetched += advice.wanted.count;
    most_ahead = std::max(most_ahead, ahead.size());
  }

  ScanDetector detector{768};
  int64_t max_window = 128;
  bool missed = true;
  bool parallel = false;
  std::set<PageKey> ahead;
  size_t most_ahead = 0;
  int64_t ready = 0;
  int64_t waited = 0;
  int64_t fetched = 0;
  std::mt19937 random{1};
};

TEST_F(ScanDetectorTest, WindowGrowsToItsLimit) {
  for (uint32_t block = 0; block < 3; ++block) read(1, block);
  EXPECT_EQ(fetched, 8);
  for (uint32_t block = 3; block < 5000; ++block) read(1, block);
  EXPECT_EQ(waited, 3);
  EXPECT_EQ(most_ahead, 128);
}

TEST_F(ScanDetectorTest, FollowsAScanBackwardsAndStopsAtBlockZero) {
  for (uint32_t block = 5000; block-- > 0;) read(1, block);
  EXPECT_EQ(waited, 3);
  EXPECT_EQ(fetched, ready);
}

TEST_F(ScanDetectorTest, FollowsVectoredReadsWithGaps) {
  for (uint32_t block = 0; block < 5000; block += 16 + random() % 4) read(1, block, 16);
  EXPECT_EQ(waited, 48);
}

TEST_F(ScanDetectorTest, KeepsSeveralScansApartAmongRandomReads) {
  for (uint32_t block = 0; block < 2000; ++block) {
    read(1, block);
    read(1, 100'000 + block);
    read(2, 9000 - block);
    for (int i = 0; block > 3 && i < 20; ++i) read(3, random() % 100'000'000);
  }
  EXPECT_EQ(ready, 3 * (2000 - 3));
}

TEST_F(ScanDetectorTest, FinishedScansMakeWayForNewOnes) {
  for (uint32_t relation = 10; relation < 40; ++relation) {
    for (uint32_t block = 0; block < 5; ++block) read(relation, block);
  }
  waited = 0;
  for (uint32_t block = 0; block < 1000; ++block) {
    read(1, block);
    read(2, block);
  }
  EXPECT_EQ(waited, 2 * 3);
}

TEST_F(ScanDetectorTest, WantsAgainWhatWasLost) {
  for (uint32_t block = 0; block < 1000; ++block) {
    if (block == 500) ahead.clear();
    read(1, block);
  }
  EXPECT_EQ(waited, 3 + 1);
}

TEST_F(ScanDetectorTest, ScansShareTheRoom) {
  max_window = 512;
  for (uint32_t block = 0; block < 2000; ++block) {
    for (uint32_t relation = 0; relation < 6; ++relation) read(relation, block);
  }
  EXPECT_LE(most_ahead, 768);
  EXPECT_EQ(waited, 6 * 3);
}

TEST_F(ScanDetectorTest, WindowShrinksWhenPagesGoUnused) {
  for (uint32_t block = 0; block < 1000; ++block) read(1, block);
  for (uint32_t block = 1000; block < 3000; block += 8) read(1, block);
  EXPECT_LE(ahead.size(), 8);
}

TEST_F(ScanDetectorTest, ParallelScanStaysWithinItsChunks) {
  parallel = true;
  int64_t chunks = 0;
  for (uint32_t chunk = 0; chunk < 1000; chunk += 1 + random() % 4, ++chunks) {
    for (uint32_t block = 0; block < 128; ++block) read(1, chunk * 128 + block);
  }
  EXPECT_LE(waited, chunks + 3);
  EXPECT_LT(fetched, ready + 1000);
}

TEST_F(ScanDetectorTest, WantsNothingForRandomOrCachedReadsOrWhenOff) {
  for (int i = 0; i < 10'000; ++i) read(1, random() % 1'000'000);
  missed = false;
  for (uint32_t block = 0; block < 1000; ++block) read(2, block);
  missed = true;
  max_window = 0;
  for (uint32_t block = 0; block < 1000; ++block) read(3, block);
  EXPECT_EQ(fetched, 0);
}

}  // namespace
}  // namespace varve::smgr
