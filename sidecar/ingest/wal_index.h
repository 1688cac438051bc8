// A sparse index of the WAL, in memory, so that finding a time or a transaction reads little of it.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "common/point.h"
#include "sidecar/store/lookup.h"

namespace varve::ingest {

// A restore point, or, with no name, a reading of the clock: the place just before a commit.
struct WalIndexEntry {
  // No restore point can have this name. It marks the end of a commit that Postgres forced to disk,
  // and `newest_xid` is then that transaction's.
  static constexpr std::string_view kForcedCommit{"\0", 1};

  Lsn lsn;
  Time time;                // For the clock, of the newest commit up to and including that one.
  uint32_t newest_xid = 0;  // In the WAL before `lsn`.
  std::string name;

  std::string encode() const;
};

// Thread-safe.
class WalIndex {
 public:
  // Every commit lies within this much WAL of the reading before it.
  static constexpr uint64_t kClockIntervalBytes = 1 << 20;

  // The readings on either side of something, where there are any.
  struct Bracket {
    std::optional<WalIndexEntry> before;
    std::optional<WalIndexEntry> after;
  };

  struct ForcedCommit {
    uint32_t xid;
    Lsn start;  // Before its first record.
    Lsn end;
    Time time;
  };

  void load(store::Lookup lookup);
  void add(const WalIndexEntry& entry);
  // Forgets the entries that matter only to points in `gap`, before its last LSN.
  void prune(store::LsnRange gap);
  // The entries of the records that end by `lsn`, as the store keeps them.
  std::string encode(Lsn lsn) const;

  std::optional<WalIndexEntry> restore_point(const std::string& name) const;
  // `after` is the first reading later than `time`.
  Bracket around(Time time) const;
  // The last reading before `lsn`.
  std::optional<WalIndexEntry> before(Lsn lsn) const;
  // The first long stretch that ends after `lsn` and in which no commit begins. Its last LSN is the
  // end of a record.
  std::optional<store::LsnRange> next_lull(Lsn lsn) const;
  // A place before the transaction's first record.
  Lsn before_transaction(uint32_t xid) const;
  // Oldest first.
  std::vector<ForcedCommit> forced_commits_after(Lsn lsn) const;

 private:
  Lsn before_transaction_locked(uint32_t xid) const;

  mutable std::mutex mutex_;
  std::vector<WalIndexEntry> clock_;
  std::vector<WalIndexEntry> restore_points_;
  std::vector<ForcedCommit> forced_commits_;
};

}  // namespace varve::ingest
