// Two moments, each on a server of its own, and where they may differ.
#pragma once

#include "sidecar/compare/table_pair.h"
#include "sidecar/compute/past_server.h"

namespace varve::compare {

// The first and the last block of each run.
using Runs = std::vector<uint32_t>;

class Side {
 public:
  Side(const Client& client, const Moment& moment, bool is_exact);

  const BranchRef& ref() const { return ref_; }
  const compute::PastServer& past() const { return past_; }
  const fs::path& bindir() const { return bindir_; }
  // The oids of those that take connections, by name.
  std::map<std::string, uint32_t> databases() const;

 private:
  BranchRef ref_;
  compute::PastServer past_;
  fs::path bindir_;
};

class MomentPair {
 public:
  // See CreateBranchRequest for `is_exact`.
  MomentPair(const Client& client, const Moment& from, const Moment& to, bool is_exact);

  const Side& from() const { return *from_; }
  const Side& to() const { return *to_; }
  bool is_one_history() const { return is_one_history_; }
  bool knows_changes() const { return knows_changes_; }
  bool may_differ(uint32_t database) const;
  // Null if any of the file's blocks may differ. A shared catalog's database is 0.
  const Runs* changed_blocks(uint32_t database, uint32_t file) const;

 private:
  std::unique_ptr<Side> from_;
  std::unique_ptr<Side> to_;
  bool is_one_history_ = false;
  bool knows_changes_ = false;
  std::map<std::pair<uint32_t, uint32_t>, std::optional<Runs>> changed_;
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
  const Runs* changed_blocks(const TablePair& pair) const;

 private:
  // With the shared ones.
  std::set<std::string> changed_catalogs() const;

  const MomentPair& moments_;
  std::unique_ptr<Snapshot> from_;
  std::unique_ptr<Snapshot> to_;
  std::vector<TablePair> pairs_;
  bool knows_changes_ = false;
  bool may_differ_in_schema_ = false;
};

}  // namespace varve::compare
