// Who has made a call, and so what it may reach. Calls get at tenants only through this.
#pragma once

#include <memory>

#include "proto/varve.pb.h"
#include "sidecar/service/tokens.h"
#include "sidecar/tenant/registry.h"

namespace varve::service {

// A refusal is the same whether or not the thing exists.
class Caller {
 public:
  // With no grant, it is the sidecar's own user.
  Caller(tenant::Registry& registry, std::shared_ptr<Grant> grant, grpc::ServerContext& call);
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller();

  bool has_token() const { return grant_ != nullptr; }
  bool is_admin() const { return !grant_ || grant_->record().tenant().empty(); }
  // Empty for an administrator.
  std::string guest_id() const { return is_admin() ? "" : grant_->record().id(); }
  void require_unrevoked() const;

  void require_admin() const;

  // For an administrator.
  tenant::Registry& registry() const;
  // For one who may use all of it.
  std::shared_ptr<tenant::Tenant> whole_tenant(const std::string& name) const;
  // For one who may use some of it.
  std::shared_ptr<tenant::Tenant> tenant(const std::string& name) const;
  // For one who may use that branch. With a bucket, a server's tenant that is missing may be on its
  // way here, so a server is told to wait.
  std::shared_ptr<tenant::Tenant> tenant_of(const v1::Branch& named, bool is_server = false) const;

  std::vector<std::string> tenant_names() const;
  bool may_use(const tenant::Catalog& catalog, const std::string& branch) const;
  // The same, but not the token's own branch, which a reset would give its parent's data.
  void require_parent_too(const tenant::Catalog& catalog, const std::string& branch) const;

 private:
  Error denied() const;

  tenant::Registry& registry_;
  std::shared_ptr<Grant> grant_;
  grpc::ServerContext& call_;
};

std::string branch_name(const v1::Branch& named);

}  // namespace varve::service
