#include "sidecar/group/replay.h"

#include <gtest/gtest.h>

#include "common/error.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::group {
namespace {

using remote::JournalEntry;

class Replaying : public testing::Test {
 protected:
  static constexpr const char* kLog = "b/wal";

  Replaying() {
    disk_.make_directory("/t/b");
    wal::Log::create(disk_, "/t/b/wal", {Lsn{100}});
  }

  static std::string entry(JournalEntry::Kind kind, const std::string& path, uint64_t start = 0,
                           const std::string& data = "", bool is_last = true) {
    JournalEntry made;
    made.set_kind(kind);
    made.set_path(path);
    made.set_data(data);
    made.set_start(start);
    made.set_last_record(start);
    made.set_end(start + data.size());
    made.set_is_last_piece(is_last);
    return encode_entry(made);
  }
  static std::string wal_at(uint64_t start, const std::string& data) {
    return entry(JournalEntry::WAL, kLog, start, data);
  }

  // A byte at a time, as no entry need end where a piece does.
  void replay(const std::string& journal) {
    Replay replay(disk_, "/t");
    for (const char& byte : journal) replay.add({&byte, 1});
    replay.finish();
  }

  std::string logged() {
    const wal::Log log(disk_, "/t/b/wal");
    std::string bytes;
    log.read(log.start(), log.head().end, [&](const wal::Span& span) {
      bytes += span.bytes;
      return true;
    });
    return bytes;
  }

  io::FakeDisk disk_;
};

TEST_F(Replaying, SkipsWhatTheFolderHasAndAnUnfinishedEntry) {
  replay(wal_at(100, "ab"));
  replay(wal_at(100, "ab") + wal_at(102, "cd") + wal_at(104, "ef") +
         wal_at(106, "gh").substr(0, 9));
  EXPECT_EQ(logged(), "abcdef");
}

TEST_F(Replaying, DropsWalThatThePrimaryFailedToWrite) {
  const std::string fence = entry(JournalEntry::PUT, "b/wal/0000000000000066.wal", 0, "header");
  replay(wal_at(100, "ab") + wal_at(102, "failed") + fence);
  EXPECT_EQ(logged(), "ab");
  replay(wal_at(102, "failed") + fence + wal_at(102, "c"));
  EXPECT_EQ(logged(), "abc");
}

TEST_F(Replaying, RefusesAGap) { EXPECT_THROW(replay(wal_at(101, "b")), Error); }

TEST_F(Replaying, PutsOnlyWholeFilesAndNoManifestOverAnother) {
  const std::string first(512, 'x');
  replay(entry(JournalEntry::PUT, "b/manifest", 0, "with layers"));
  replay(entry(JournalEntry::PUT, "b/manifest", 0, "empty") +
         entry(JournalEntry::PUT, "whole", 0, first, false) +
         entry(JournalEntry::PUT, "half", 0, first, false) +
         entry(JournalEntry::PUT, "whole", 512, "y"));
  EXPECT_EQ(disk_.contents("/t/b/manifest"), "with layers");
  EXPECT_EQ(disk_.contents("/t/whole"), first + 'y');
  EXPECT_EQ(disk_.list("/t"), (std::vector<std::string>{"b", "whole"}));
}

TEST_F(Replaying, PassesOverABranchThatHasBeenRemoved) {
  const std::string journal = wal_at(100, "ab") + entry(JournalEntry::PUT, "b/primary", 0, "x") +
                              entry(JournalEntry::REMOVE, "b");
  for (int times = 0; times < 2; ++times) {
    replay(journal);
    EXPECT_TRUE(disk_.list("/t").empty());
  }
}

}  // namespace
}  // namespace varve::group
