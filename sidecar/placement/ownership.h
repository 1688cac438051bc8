// Moves tenants between this sidecar and the bucket. docs/internals/storage.md has the design.
#pragma once

#include <string>

#include "sidecar/import/followers.h"
#include "sidecar/tenant/registry.h"

namespace varve::placement {

// Whatever finds that another sidecar has taken a tenant over gives it up, and throws kSuperseded.
class Ownership {
 public:
  struct Load {
    std::string tenant;
    remote::LoadOptions options;
    std::string pg_bindir;  // Empty for the last owner's.
    uint32_t pg_major = 0;
  };

  Ownership(tenant::Registry& registry, importing::Followers& followers, io::Path rescue_directory)
      : registry_(registry),
        followers_(followers),
        rescue_directory_(std::move(rescue_directory)) {}

  // One round of its mirror.
  void publish(tenant::Tenant& tenant);
  // Returns when the bucket has all that the tenant has now. `sweep` also deletes orphans there.
  void sync(tenant::Tenant& tenant, bool sweep, const Cancelled& cancelled);
  void unload(tenant::Tenant& tenant, const Cancelled& cancelled);
  void load(const Load& request);

 private:
  using Upload = std::function<void(remote::Mirror&, const remote::Mirror::HeadFinder&)>;

  void run(tenant::Tenant& tenant, const Upload& upload);
  void give_up(tenant::Tenant& tenant, const Error& reason);
  // The tenant must be suspended.
  void keep_for_rescue(tenant::Tenant& tenant, const Error& reason);

  tenant::Registry& registry_;
  importing::Followers& followers_;
  io::Path rescue_directory_;
};

}  // namespace varve::placement
