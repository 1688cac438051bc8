// Two moments, each on a server of its own, and where they may differ.
#pragma once

#include <future>

#include "sidecar/client/temporary_branch.h"
#include "sidecar/compare/table_pair.h"

namespace varve::compare {

// Where a file may differ.
struct ChangedBlocks {
  std::vector<uint32_t> runs;  // The first and the last block of each.
  std::string removed_rows;    // As in the message of this name.

  bool empty() const { return runs.empty(); }
};

class Side {
 public:
  // See CreateBranchRequest for `is_exact`.
  Side(const Client& client, const Moment& moment, bool is_exact);

  Lsn lsn() const { return branch_.fork(); }
  // The first has its server start in the background, and the second also waits for it.
  void start() const;
  const compute::RunningServer& server() const;
  const fs::path& bindir() const { return bindir_; }
  // The oids of those that take connections, by name.
  std::map<std::string, uint32_t> databases() const;

 private:
  const Client& client_;
  TemporaryBranch branch_;
  fs::path bindir_;
  mutable std::shared_future<compute::RunningServer> server_;
};

class MomentPair {
 public:
  MomentPair(const Client& client, const Moment& from, const Moment& to);
  // From just after the commit, which has its blocks, back to before it.
  MomentPair(const Client& client, const BranchRef& ref, const v1::Commit& commit);

  const Side& from() const { return *from_; }
  const Side& to() const { return *to_; }
  bool is_one_history() const { return is_one_history_; }
  bool knows_changes() const { return knows_changes_; }
  bool goes_back() const { return to_->lsn() < from_->lsn(); }
  bool may_differ(uint32_t database) const;
  // Across a commit that only deleted rows. The first side's server is then not started unasked.
  bool only_brings_back_rows() const { return only_brings_back_rows_; }
  // Null if any of the file's blocks may differ. A shared catalog's database is 0.
  const ChangedBlocks* changed_blocks(uint32_t database, uint32_t file) const;

 private:
  void make_sides(const Client& client, const Moment& from, const Moment& to, bool is_exact);
  void note(const v1::ChangedBlocks& message);

  std::unique_ptr<Side> from_;
  std::unique_ptr<Side> to_;
  bool only_brings_back_rows_ = false;
  bool is_one_history_ = false;
  bool knows_changes_ = false;
  std::map<std::pair<uint32_t, uint32_t>, std::optional<ChangedBlocks>> changed_;
};

// One database at both moments.
class Comparison {
 public:
  Comparison(const MomentPair& moments, const std::string& database, Snapshot::Encoding encoding);

  const Snapshot& from() const { return *from_; }
  const Snapshot& to() const { return *to_; }
  const std::vector<TablePair>& pairs() const { return pairs_; }
  // What is known to have been written, and is neither in a table nor in a schema: such as "roles".
  std::vector<std::string> other_changes() const;
  // If so, both schemas have been read.
  bool may_differ_in_schema() const { return may_differ_in_schema_; }
  // Null if any may differ.
  const ChangedBlocks* changed_blocks(const TablePair& pair) const;
  bool goes_back() const { return moments_.goes_back(); }

 private:
  // With the shared ones.
  std::set<std::string> changed_catalogs() const;

  const MomentPair& moments_;
  std::shared_ptr<Snapshot> from_;
  std::shared_ptr<Snapshot> to_;
  std::vector<TablePair> pairs_;
  bool knows_changes_ = false;
  bool may_differ_in_schema_ = false;
};

}  // namespace varve::compare
