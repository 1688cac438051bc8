#pragma once

#include "sidecar/branch/branch.h"
#include "sidecar/wal/contents.h"

namespace varve::branch {

// Searches a branch's WAL, as it stands when this is made.
class History {
 public:
  // Gets the end of the record before, too. Returns false to stop.
  using Visitor = std::function<bool(Lsn before, const wal::Record&, const wal::DecodedRecord&)>;

  struct FoundCommit {
    Lsn before;
    wal::TransactionEnd end;
  };

  History(Branch& branch, Cancelled cancelled);

  // The end of a whole record. Throws, naming the window, if the point is outside it.
  wal::Head resolve(const Point& point) const;
  // `lsn`, or the start of the DROP DATABASE or DROP TABLESPACE that it lies in. Those destroy
  // before they commit.
  Lsn outside_drops(Lsn lsn) const;
  // Just before the first commit after `time`, and not before the horizon.
  Lsn at_time(Time time) const;
  FoundCommit find_commit(uint32_t xid) const;

  // From a record's end to the head.
  void scan(Lsn from, const Visitor& visitor) const;
  // The same, but it may leave out records that are not commits.
  void scan_commits(Lsn from, const Visitor& visitor) const;
  // From where a scan sees all that is kept of the transaction.
  Lsn start_of(uint32_t xid) const;
  bool may_precede_horizon(uint32_t xid) const;

  Branch& branch() const { return branch_; }
  const Cancelled& cancelled() const { return cancelled_; }
  Lsn horizon() const { return horizon_.lsn; }
  std::optional<wal::TransactionEnd> transaction_end(const wal::DecodedRecord& record) const {
    return wal::transaction_end(record, branch_.cluster().pg_major);
  }

 private:
  // A record's end that is at or shortly before `lsn`.
  Lsn boundary_near(Lsn lsn) const;
  Lsn locate(const Point& point) const;
  // Empty if the transaction dropped no folder.
  std::optional<Lsn> start_of_drop(uint32_t xid, Lsn from) const;

  Branch& branch_;
  Cancelled cancelled_;
  Horizon horizon_;
  wal::Head head_;
};

// Where to branch for a point that a user has named: see History::outside_drops().
wal::Head fork_at(Branch& branch, const Point& point, const Cancelled& cancelled);

}  // namespace varve::branch
