#include "sidecar/wal/log.h"

#include "common/testing.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::wal {
namespace {

constexpr Lsn kStart{1000};

// The log does not look inside a span, so any bytes will do.
std::string wal_between(Lsn from, Lsn to) {
  std::string bytes;
  for (Lsn at = from; at < to; at = at + 1) bytes += static_cast<char>(at.value % 251 + 1);
  return bytes;
}

void append(Log& log, uint64_t size) {
  const Lsn start = log.head().end;
  log.append({start, start + size, start, wal_between(start, start + size)});
}

std::string read_from(const Log& log, Lsn from) {
  std::string bytes;
  log.read(from, log.head().end, [&](const Span& span) {
    bytes += span.bytes;
    return true;
  });
  return bytes;
}

Log fresh_log(io::FakeDisk& disk) {
  Log::create(disk, "/wal", {kStart});
  return {disk, "/wal"};
}

class LogTest : public testing::Test {
 protected:
  io::FakeDisk disk;
  Log log = fresh_log(disk);
};

TEST_F(LogTest, ReadsFromAnywhereAcrossFiles) {
  for (const uint64_t size : {100, 9 << 20, 9 << 20, 50, 70'000}) append(log, size);
  EXPECT_EQ(disk.list("/wal").size(), 2);
  for (const Lsn from : {kStart, kStart + 40, log.head().end - 70'010}) {
    EXPECT_TRUE(read_from(log, from) == wal_between(from, log.head().end));
  }
  EXPECT_THAT([&] { read_from(log, kStart - 1); }, FailsWith("is not in"));
}

TEST(Log, KeepsWhatItAcknowledgedThroughPowerLossAtEveryStep) {
  for (int step = 0; step < 300; ++step) {
    SCOPED_TRACE(step);
    io::FakeDisk disk;
    Log log = fresh_log(disk);
    disk.fail_after(step % 30);
    EXPECT_THROW(for (int i = 0; i < 30; ++i) append(log, 1 + i * 997 % 3000), Error);
    disk.lose_power(step);

    Log reopened(disk, "/wal");
    EXPECT_GE(reopened.head().end, log.head().end);
    append(reopened, 10);
    EXPECT_EQ(read_from(Log(disk, "/wal"), kStart), wal_between(kStart, reopened.head().end));
  }
}

TEST_F(LogTest, SpanWhoseSyncFailedNeverReturnsAfterAFence) {
  append(log, 100);
  disk.fail_after(1, 1);
  EXPECT_THROW(append(log, 200), Error);
  log.fence();
  const Log reopened(disk, "/wal");
  EXPECT_EQ(reopened.head().end, kStart + 100);
  EXPECT_EQ(read_from(reopened, kStart), wal_between(kStart, kStart + 100));
}

TEST_F(LogTest, SpanWhoseSyncFailedIsMadeDurableIfARestartFindsIt) {
  append(log, 100);
  disk.fail_after(1, 1);
  EXPECT_THROW(append(log, 1900), Error);
  EXPECT_EQ(Log(disk, "/wal").head().end, kStart + 2000);

  disk.lose_power(0);
  EXPECT_EQ(read_from(Log(disk, "/wal"), kStart), wal_between(kStart, kStart + 2000));
}

TEST_F(LogTest, SealingShrinksFilesAndRemovalLeavesTheRestReadable) {
  for (int file = 0; file < 3; ++file) {
    for (int i = 0; i < 100; ++i) append(log, 100);
    log.finish_file();
  }
  const uint64_t before = log.size_bytes();
  while (log.seal_one()) {
  }
  EXPECT_LT(log.size_bytes(), before / 10);
  EXPECT_EQ(read_from(Log(disk, "/wal"), kStart + 5), wal_between(kStart + 5, log.head().end));

  log.remove_unless([](Lsn first, Lsn) { return first != kStart + 10'000; });
  EXPECT_EQ(disk.list("/wal").size(), 3);
  EXPECT_EQ(read_from(log, kStart + 20'000), wal_between(kStart + 20'000, log.head().end));
  EXPECT_THAT([&] { read_from(log, kStart); }, FailsWith("is missing"));
}

TEST_F(LogTest, NoGapFollowsAFileThatCouldNotBeSealed) {
  for (int file = 0; file < 3; ++file) {
    append(log, 100);
    log.finish_file();
  }
  disk.fail_after(0, 1, ENOSPC);
  log.remove_unless([](Lsn first, Lsn) { return first == kStart; });
  EXPECT_THAT(
      disk.list("/wal"),
      testing::ElementsAre("00000000000003E8.wal", "000000000000044C.wal", "0000000000000514.wal"));
}

TEST_F(LogTest, TheOldestFilesGoWithoutAWrite) {
  for (int file = 0; file < 3; ++file) {
    append(log, 100);
    log.finish_file();
  }
  const std::string kept = disk.contents("/wal/00000000000004B0.wal");
  log.remove_unless([](Lsn first, Lsn) { return first >= kStart + 200; });
  EXPECT_THAT(disk.list("/wal"),
              testing::ElementsAre("00000000000004B0.wal", "0000000000000514.wal"));
  EXPECT_EQ(disk.contents("/wal/00000000000004B0.wal"), kept);
}

TEST_F(LogTest, DamageIsNotTakenForTheEnd) {
  for (int i = 0; i < 3; ++i) append(log, 100);
  const std::string name = disk.list("/wal").at(0);
  disk.contents("/wal/" + name)[2 * io::FakeDisk::kSectorBytes + 50] ^= 1;
  EXPECT_THAT([&] { read_from(log, kStart); }, FailsWith(name));
  EXPECT_THAT([&] { Log(disk, "/wal").head(); }, FailsWith(name));
}

class RecyclingTest : public LogTest {
 protected:
  static constexpr uint64_t kFramesToAFile = 15;

  RecyclingTest() { disk.set_file_bytes((kFramesToAFile + 1) * io::FakeDisk::kSectorBytes); }

  void append_frames(uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) append(log, 100);
  }
  size_t spares() {
    return std::ranges::count_if(disk.list("/wal"),
                                 [](const std::string& name) { return name.ends_with(".tmp"); });
  }
  uint64_t last_file_bytes() {
    return disk.contents(Log::files_in(disk, "/wal").rbegin()->second).size();
  }
};

TEST_F(RecyclingTest, OldFramesAreNotTakenForNewOnesOrForDamage) {
  append_frames(kFramesToAFile + 1);
  ASSERT_TRUE(log.seal_one());
  append_frames(kFramesToAFile);
  EXPECT_GE(last_file_bytes(), disk.file_bytes());
  EXPECT_EQ(spares(), 0);

  ASSERT_TRUE(log.seal_one());
  const Log reopened(disk, "/wal");
  EXPECT_EQ(reopened.head().end, log.head().end);
  EXPECT_EQ(reopened.size_bytes(), log.size_bytes());
  EXPECT_EQ(read_from(reopened, kStart), wal_between(kStart, log.head().end));
}

TEST_F(RecyclingTest, AFileThatIsStillReadIsNotWrittenOver) {
  append_frames(kFramesToAFile + 1);
  LogFileReader reader(disk, Log::files_in(disk, "/wal").at(kStart));
  ASSERT_TRUE(log.seal_one());
  append_frames(kFramesToAFile);
  EXPECT_EQ(reader.require_next().bytes, wal_between(kStart, kStart + 100));
  EXPECT_EQ(spares(), 0);
}

TEST_F(RecyclingTest, SparesAreFewAndGoWhenTheLogIsIdleOrCollected) {
  const auto fill_and_seal = [&] {
    append_frames(6 * kFramesToAFile);
    while (log.seal_one()) {
    }
  };
  fill_and_seal();
  EXPECT_EQ(spares(), 3);
  log.free_spares();
  log.finish_file();
  EXPECT_TRUE(log.seal_one());
  EXPECT_EQ(spares(), 0);
  EXPECT_EQ(last_file_bytes(), io::FakeDisk::kSectorBytes);

  fill_and_seal();
  log.remove_unless([](Lsn, Lsn) { return true; });
  EXPECT_EQ(spares(), 0);
}

TEST(Log, KeepsWhatItAcknowledgedThroughPowerLossWhileItRecyclesFiles) {
  for (int step = 0; step < 3000; ++step) {
    SCOPED_TRACE(step);
    io::FakeDisk disk;
    disk.set_file_bytes(4 * io::FakeDisk::kSectorBytes);
    Log log = fresh_log(disk);
    disk.fail_after(step % 100);
    const auto append_and_seal = [&] {
      for (;; log.seal_one()) append(log, 100);
    };
    EXPECT_THROW(append_and_seal(), Error);
    disk.lose_power(step);

    Log reopened(disk, "/wal");
    EXPECT_GE(reopened.head().end, log.head().end);
    append(reopened, 10);
    EXPECT_EQ(read_from(Log(disk, "/wal"), kStart), wal_between(kStart, reopened.head().end));
  }
}

}  // namespace
}  // namespace varve::wal
