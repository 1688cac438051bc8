#include "sidecar/ingest/wal_index.h"

#include "common/testing.h"

namespace varve::ingest {
namespace {

// At that LSN, in that microsecond, and after that xid.
WalIndexEntry entry_at(uint32_t number, std::string name = "") {
  return {Lsn{number}, time_from_us(number), number, std::move(name)};
}

TEST(WalIndex, PruningKeepsWhatPointsOutsideTheGapNeed) {
  WalIndex index;
  for (uint32_t number = 10; number <= 100; number += 10) index.add(entry_at(number));
  for (const uint32_t number : {22, 42, 82})
    index.add(entry_at(number, std::string(WalIndexEntry::kForcedCommit)));
  index.prune({Lsn{25}, Lsn{75}});

  EXPECT_EQ(index.before(Lsn{24}).value().lsn, Lsn{20});
  EXPECT_EQ(index.before(Lsn{70}).value().lsn, Lsn{20});
  EXPECT_EQ(index.around(time_from_us(75)).before.value().lsn, Lsn{70});
  std::vector<uint32_t> forced;
  for (const auto& each : index.forced_commits_after(Lsn{})) forced.push_back(each.xid);
  EXPECT_THAT(forced, testing::ElementsAre(22, 82));
}

TEST(WalIndex, ALullBeginsWhereAReadingVouchesForNoMoreCommits) {
  constexpr uint32_t kMb = 1 << 20;
  WalIndex index;
  for (const uint32_t megabytes : {20, 22, 40, 41, 50}) index.add(entry_at(megabytes * kMb));
  const auto lull_after = [&](uint32_t megabytes) {
    const auto lull = index.next_lull(Lsn{megabytes * kMb}).value_or(store::LsnRange{});
    return std::pair(lull.first.value / kMb, lull.last.value / kMb);
  };
  EXPECT_THAT(lull_after(0), testing::Pair(23, 40));
  EXPECT_THAT(lull_after(39), testing::Pair(23, 40));
  EXPECT_THAT(lull_after(40), testing::Pair(42, 50));
  EXPECT_FALSE(index.next_lull(Lsn{50 * kMb}));
}

TEST(WalIndex, OnlyTheNewestLostRestorePointsAreRemembered) {
  WalIndex index;
  for (uint32_t number = 1; number <= 1500; ++number)
    index.add(entry_at(number, std::to_string(number)));
  index.prune({Lsn{}, Lsn{1400}});
  EXPECT_FALSE(index.restore_point("399"));
  EXPECT_TRUE(index.restore_point("400"));
}

TEST(WalIndex, AnImageHasTheEntriesOfTheRecordsThatHaveEnded) {
  WalIndex index;
  index.add(entry_at(10));
  index.add(entry_at(20, "a"));
  index.add(entry_at(20));
  index.add(entry_at(30, "b"));
  EXPECT_EQ(index.encode(Lsn{20}), entry_at(10).encode() + entry_at(20, "a").encode());
}

}  // namespace
}  // namespace varve::ingest
