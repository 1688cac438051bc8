#pragma once

#include <set>
#include "sidecar/tenant/tenant.h"

namespace varve::tenant {

// All the tenants in one directory. Each is opened on first use, so one that is damaged stops
// neither the sidecar nor the others. In a group, a tenant is withheld, as though it were not here,
// except while this member is its primary.
class Registry {
 public:
  // Returns when the group serves a tenant that has just been made or loaded.
  using Enrol = std::function<void(const std::string& name)>;

  // `tier` is null without a bucket, and `enrol` outside a group.
  Registry(io::Disk& disk, remote::Tier* tier, const io::Path& home, Options options,
           Enrol enrol = nullptr);

  std::vector<std::string> names() const;
  std::shared_ptr<Tenant> find(const std::string& name);
  std::vector<std::shared_ptr<Tenant>> open_tenants() const;

  // Those whose last opening failed.
  std::vector<std::string> unopenable_names() const;

  // Throws unless a redo worker starts for such a tenant. Returns its minor version.
  uint32_t try_redo(const TenantRecord& record) const;
  void require_free(const std::string& name) const;
  // For Staging. With a bucket, nobody else can have the name for as long as the first result
  // lives.
  std::shared_ptr<void> reserve(const std::string& name);
  io::Path staging_path() const;
  void adopt(const io::Path& staging, const std::string& name,
             std::shared_ptr<remote::Mirror> mirror);
  // Gives an adopted tenant to the group, if there is one.
  void enrol(const std::string& name) const;

  bool is_in_group() const { return enrol_ != nullptr; }
  // These two count those that are withheld.
  std::vector<std::string> folder_names() const;
  bool has_folder(const std::string& name) const;
  bool serves(const std::string& name) const;
  // Null unless one is open.
  std::shared_ptr<remote::Mirror> mirror_of(const std::string& name) const;
  void admit(const std::string& name, std::shared_ptr<remote::Mirror> mirror);
  // Closes its mirror. Returns the tenant, if that was open.
  std::shared_ptr<Tenant> withhold(const std::string& name);

  // `force` stops running primaries rather than refuse. `let_go` is called once nothing can refuse,
  // and is told whether the tenant lives on in another sidecar. Returns a warning.
  std::string remove(const std::string& name, bool force,
                     const std::function<void(bool lives_on)>& let_go);
  // These forget a tenant, and move or remove its folder. Its mirror must be closed.
  void move_out(const std::string& name, const io::Path& destination);
  void discard(const std::string& name);

  io::Path directory_of(const std::string& name) const { return directory_ / name; }

  io::Path home() const { return directory_.parent_path(); }

  const Options& options() const { return options_; }
  io::Disk& disk() { return disk_; }
  remote::Tier* tier() const { return tier_; }
  remote::Tier& require_tier() const;

 private:
  // Both are null until they are needed.
  struct Entry {
    std::shared_ptr<remote::Mirror> mirror;
    std::shared_ptr<Tenant> tenant;
    bool was_tried = false;
    bool is_withheld = false;
  };

  void require_free_locked(const std::string& name) const;

  io::Disk& disk_;
  remote::Tier* tier_;
  io::Path directory_;
  io::Path scratch_directory_;
  Options options_;
  Enrol enrol_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> tenants_;
  std::set<std::string> reserved_;
};

}  // namespace varve::tenant
