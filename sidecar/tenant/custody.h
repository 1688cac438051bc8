// Moves tenants between this sidecar and the bucket. docs/object-storage.md has the design.
#pragma once

#include <optional>
#include <string>

#include "sidecar/tenant/followers.h"
#include "sidecar/tenant/registry.h"

namespace varve::tenant {

// Whatever finds that another sidecar has taken a tenant over gives it up, and throws kSuperseded.
class Custody {
 public:
  struct Load {
    std::string tenant;
    bool take_over = false;
    std::string pg_bindir;  // Empty for the last owner's.
    uint32_t pg_major = 0;
  };

  Custody(Registry& registry, Followers& followers, io::Path rescue_directory)
      : registry_(registry),
        followers_(followers),
        rescue_directory_(std::move(rescue_directory)) {}

  // One round of its mirror.
  void publish(Tenant& tenant);
  // Returns when the bucket has all that the tenant has now. `sweep` also deletes orphans there.
  void sync(Tenant& tenant, bool sweep, const Cancelled& cancelled);
  void unload(Tenant& tenant, const Cancelled& cancelled);
  void load(const Load& request);

 private:
  using Upload = std::function<void(remote::Mirror&, const remote::Mirror::HeadFinder&)>;

  void run(Tenant& tenant, const Upload& upload);
  void give_up(Tenant& tenant, const Error& reason);
  // The tenant must be suspended.
  void keep_for_rescue(Tenant& tenant, const Error& reason);

  Registry& registry_;
  Followers& followers_;
  io::Path rescue_directory_;
};

}  // namespace varve::tenant
