#pragma once

#include "sidecar/tenant/branch.h"

namespace varve::tenant {

struct Options {
  uint64_t open_layer_bytes = 32 << 20;
  size_t redo_workers = 2;
};

// One Postgres cluster with its history. Branches are opened on first use.
class Tenant {
 public:
  Tenant(io::Disk& disk, io::Path directory, const io::Path& scratch_directory,
         const Options& options);

  const wal::ControlFile& cluster() const { return context_.cluster; }
  const std::string& pg_bindir() const { return record_.pg_bindir(); }

  std::vector<std::string> branch_names() const;
  std::shared_ptr<Branch> branch(const std::string& name);

 private:
  struct Slot {
    std::string id;
    BranchRecord record;
    std::shared_ptr<Branch> open;
  };

  io::Path directory_;
  TenantRecord record_;
  redo::Pool redo_;
  BranchContext context_;
  mutable std::mutex mutex_;
  std::map<std::string, Slot> branches_;
};

}  // namespace varve::tenant
