#pragma once

#include "sidecar/tenant/branch.h"
#include "sidecar/tenant/catalog.h"

namespace varve::tenant {

// The branches that are in memory. One is opened on first use and closed when idle, so an idle one
// costs only its line in the catalog. The tenant's lock guards this.
class OpenBranches {
 public:
  OpenBranches(const BranchContext& context, io::Path directory)
      : context_(context), directory_(std::move(directory)) {}

  std::shared_ptr<Branch> open(const Catalog& catalog, const std::string& id);
  // Null if it is closed.
  std::shared_ptr<Branch> find(const std::string& id) const;
  std::vector<std::shared_ptr<Branch>> all() const;

  // Tells each what the catalog now says of it.
  void update(const Catalog& catalog);
  // Those that nobody has asked for lately, and nobody holds.
  std::vector<std::shared_ptr<Branch>> idle() const;
  // Closes the idle ones and the deleted ones, and removes the folders that the catalog has not.
  void sweep(const Catalog& catalog);

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    std::shared_ptr<Branch> branch;
    Clock::time_point used_at;

    bool is_held() const { return branch.use_count() > 1; }
  };

  void make_room();

  const BranchContext& context_;
  io::Path directory_;
  std::map<std::string, Entry> entries_;
};

}  // namespace varve::tenant
