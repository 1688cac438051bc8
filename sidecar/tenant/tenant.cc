#include "sidecar/tenant/tenant.h"

namespace varve::tenant {

Tenant::Tenant(io::Disk& disk, io::Path directory, const io::Path& scratch_directory,
               const Options& options)
    : directory_(std::move(directory)),
      record_(kTenantFile.read(disk, directory_)),
      redo_({scratch_directory, record_.pg_bindir(), record_.pg_major(), record_.control_file()},
            options.redo_workers),
      context_{disk, redo_, wal::ControlFile::parse(record_.control_file(), record_.pg_major()),
               options.open_layer_bytes} {
  for (const std::string& id : disk.list(directory_ / kBranchesFolder)) {
    const BranchRecord record = kBranchFile.read(disk, directory_ / kBranchesFolder / id);
    branches_[record.name()] = {id, record};
  }
}

std::vector<std::string> Tenant::branch_names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(branches_.size());
  for (const auto& [name, slot] : branches_) names.push_back(name);
  return names;
}

std::shared_ptr<Branch> Tenant::branch(const std::string& name) {
  const std::string tenant = directory_.filename();
  const std::lock_guard lock(mutex_);
  const auto found = branches_.find(name);
  if (found == branches_.end()) {
    throw Error(Code::kNotFound, "tenant \"{}\" has no branch \"{}\"", tenant, name)
        .with_hint("\"varve status\" lists the branches.");
  }
  Slot& slot = found->second;
  if (!slot.open) {
    slot.open =
        std::make_shared<Branch>(context_, directory_ / kBranchesFolder / slot.id,
                                 fmt::format("{}/{}", tenant, name), Lsn{slot.record.start_lsn()});
  }
  return slot.open;
}

}  // namespace varve::tenant
