// Who has made a call, and so what it may reach.
#pragma once

#include <stop_token>

#include "proto/varve.pb.h"
#include "sidecar/compute/supervisor.h"
#include "sidecar/control/past_sessions.h"
#include "sidecar/control/running_imports.h"
#include "sidecar/control/token_store.h"
#include "sidecar/group/group.h"
#include "sidecar/history/timeline.h"
#include "sidecar/io/local_disk.h"
#include "sidecar/placement/ownership.h"

namespace varve::control {

// As URLs have it.
struct RouterAddress {
  std::string host_and_port;  // Empty without a router.
  bool needs_tls = false;
};

// What the operations work on.
struct Parts {
  tenant::Registry& registry;
  importing::Followers& followers;
  placement::Ownership& ownership;
  Tokens& tokens;
  const io::LocalDisk& disk;
  size_t loops;
  io::Path home;
  std::function<std::vector<std::string>()> settings_awaiting_restart;
  const compute::SigningKey& key;
  compute::Supervisor& supervisor;
  RouterAddress router;
  group::Group* group = nullptr;  // Null for a single sidecar.
  // Returns a link that signs a browser in with that grant, which is null for our own user.
  std::function<std::string(std::shared_ptr<Grant>)> console_link;
  // For a request that another member has passed on.
  std::function<std::string(const std::string&)> answer_http;
  history::Timelines timelines;
  RunningImports imports;
  PastSessions past_sessions;
  std::stop_source stopping;  // Makes long calls end soon.

  // As the supervisor's, but for the servers that have stayed on other members too.
  std::shared_ptr<void> pause_server(const BranchRef& ref, bool interrupts) const;
  void release_servers(const std::string& tenant) const;
};

// A refusal is the same whether or not the thing exists.
class Caller {
 public:
  // With no grant, it is the sidecar's own user. `cancel` ends the call if its token is revoked.
  Caller(Parts& parts, std::shared_ptr<Grant> grant, Cancelled cancelled,
         std::function<void()> cancel, bool is_forwarded = false);

  const Cancelled& cancelled() const { return cancelled_; }
  // This checks no permission, so an operation must have checked first.
  Parts& parts() const { return parts_; }

  const std::shared_ptr<Grant>& grant() const { return grant_; }
  // Another member has passed the call on.
  bool is_forwarded() const { return is_forwarded_; }
  bool has_token() const { return grant_ != nullptr; }
  bool is_admin() const { return !grant_ || grant_->record().tenant().empty(); }
  // A server that the sidecar has started.
  bool is_server() const { return grant_ && !grant_->branch_id().empty(); }
  std::string token_id() const { return grant_ ? grant_->record().id() : ""; }
  // Empty for an administrator, and for such a server.
  std::string guest_id() const { return is_admin() ? "" : grant_->record().id(); }
  void require_unrevoked() const;

  void require_admin() const;
  bool may_name(const std::string& tenant) const {
    return is_admin() || tenant == grant_->record().tenant();
  }

  // For an administrator.
  tenant::Registry& registry() const;
  // For one who may use all of it.
  std::shared_ptr<tenant::Tenant> whole_tenant(const std::string& name) const;
  // For one who may use some of it.
  std::shared_ptr<tenant::Tenant> tenant(const std::string& name) const;
  // For one who may use that branch. With a bucket, a tenant that is missing may be on its way
  // here, so a server that `is_running` is told to wait.
  std::shared_ptr<tenant::Tenant> tenant_of(const v1::Branch& named, bool is_running = false) const;

  std::vector<std::string> tenant_names() const;
  bool may_use(const tenant::Catalog& catalog, const std::string& branch) const;
  // The same, but not the token's own branch, which a reset would give its parent's data.
  void require_parent_too(const tenant::Catalog& catalog, const std::string& branch) const;

  Error denied() const;

 private:
  Parts& parts_;
  std::shared_ptr<Grant> grant_;
  Cancelled cancelled_;
  bool is_forwarded_;
  std::shared_ptr<void> call_;
};

std::string branch_name(const v1::Branch& named);
// Logs a call's failure, if it is the sidecar's and not the caller's.
void log_failure(const Error& error);

}  // namespace varve::control
