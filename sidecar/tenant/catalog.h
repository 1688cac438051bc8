#pragma once

#include <map>
#include <vector>

#include "common/point.h"
#include "sidecar/metadata/records.pb.h"
#include "sidecar/store/key.h"

namespace varve::tenant {

// Whether users see it.
inline bool is_listed(const BranchRecord& branch) {
  return !branch.name().empty() && !branch.temporary();
}

// A tenant's branches and how they are related. A plain value: the tenant changes a copy, stores
// it, and only then uses it.
class Catalog {
 public:
  using Retained = std::map<std::string, std::vector<store::LsnRange>>;

  explicit Catalog(CatalogRecord record) : record_(std::move(record)) {}
  // What lies between `start` and `horizon` cannot be read.
  static Catalog of_root(const std::string& id, Lsn start, Lsn horizon);

  const CatalogRecord& record() const { return record_; }
  std::chrono::seconds retention() const {
    return std::chrono::seconds(record_.retention_seconds());
  }
  void set_retention(std::chrono::seconds retention) {
    record_.set_retention_seconds(retention.count());
  }

  void set_source_settings(const std::string& lines) { record_.set_source_settings(lines); }
  Limits& limits() { return *record_.mutable_limits(); }

  // Null if there is none.
  const BranchRecord* named(const std::string& name) const;
  const BranchRecord* with_id(const std::string& id) const;
  BranchRecord& edit(const std::string& id);
  // The names of the branches that users see as its children.
  std::vector<std::string> children(const std::string& id) const;

  // The last LSN that two branches' histories, each up to an LSN, have in common.
  Lsn fork_of(const std::string& id, Lsn lsn, const std::string& other_id, Lsn other_lsn) const;

  // A record for a branch that goes on from `base` at `fork`. It is not yet in the catalog.
  static BranchRecord sprout(const BranchRecord& base, Lsn fork);
  // Throws if there can be no more branches.
  void require_room() const;
  void add(BranchRecord branch) { *record_.add_branches() = std::move(branch); }
  // Drops the record, for one with the same id to be added.
  void forget(const std::string& id);
  // `heir` takes the old branch's name and its place among parents and children.
  void succeed(const std::string& old_id, BranchRecord heir);
  // Takes its name away, and forgets the branches that no named one's history runs through.
  void remove(const std::string& id);

  // For each branch, the LSNs that it or its descendants can read: sorted and disjoint.
  Retained retained() const;

 private:
  CatalogRecord record_;
};

}  // namespace varve::tenant
