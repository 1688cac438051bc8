#pragma once

#include "sidecar/tenant/tenant.h"

namespace varve::tenant {

// All the tenants in one directory. Each is opened on first use, so one that is damaged stops
// neither the sidecar nor the others.
class Registry {
 public:
  Registry(io::Disk& disk, const io::Path& home, Options options);

  std::vector<std::string> names() const;
  std::shared_ptr<Tenant> find(const std::string& name);

  void require_free(const std::string& name) const;
  // A tenant is built in a draft folder, which adopt() then gives its name.
  io::Path new_draft(const std::string& name);
  void adopt(const io::Path& draft, const std::string& name);

  // `force` stops running primaries rather than refuse. `let_go` is called once nothing can refuse.
  void remove(const std::string& name, bool force, const std::function<void()>& let_go);
  io::Path directory_of(const std::string& name) const { return directory_ / name; }

  const Options& options() const { return options_; }
  io::Disk& disk() { return disk_; }

 private:
  void require_free_locked(const std::string& name) const;

  io::Disk& disk_;
  io::Path directory_;
  io::Path scratch_directory_;
  Options options_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Tenant>> tenants_;  // Null until opened.
};

}  // namespace varve::tenant
