#include "sidecar/control/caller.h"

#include "sidecar/io/logging.h"

namespace varve::control {

void log_failure(const Error& error) {
  const Code code = error.code();
  if (code == Code::kInternal || code == Code::kDamaged || code == Code::kExhausted)
    log::error("{}", error.what());
}

std::string branch_name(const v1::Branch& named) {
  if (named.branch().empty()) return std::string(kMainBranch);
  check_name("branch", named.branch());
  return named.branch();
}

std::shared_ptr<void> Parts::pause_server(const BranchRef& ref, bool interrupts) const {
  auto paused = supervisor.pause(ref, interrupts);
  if (group != nullptr) group->stop_servers_elsewhere(ref, interrupts);
  return paused;
}

void Parts::release_servers(const std::string& tenant) const {
  supervisor.release_tenant(tenant);
  if (group != nullptr) group->stop_servers_elsewhere({tenant, ""}, false);
}

Caller::Caller(Parts& parts, std::shared_ptr<Grant> grant, Cancelled cancelled,
               std::function<void()> cancel, bool is_forwarded)
    : parts_(parts),
      grant_(std::move(grant)),
      cancelled_(std::move(cancelled)),
      is_forwarded_(is_forwarded),
      call_(grant_ ? grant_->begin_call(std::move(cancel)) : nullptr) {}

void Caller::require_unrevoked() const {
  if (grant_) grant_->require_unrevoked();
}

Error Caller::denied() const {
  const TokenRecord& token = grant_->record();
  if (is_server())
    return {Code::kDenied, "a server of {}/{} may not do that", token.tenant(), token.branch()};
  if (token.branch().empty())
    return {Code::kDenied, "a token for tenant \"{}\" does not allow that", token.tenant()};
  return {Code::kDenied, "a token for {}/{} and its descendants does not allow that",
          token.tenant(), token.branch()};
}

void Caller::require_admin() const {
  if (!is_admin()) throw denied();
}

tenant::Registry& Caller::registry() const {
  require_admin();
  return parts_.registry;
}

std::shared_ptr<tenant::Tenant> Caller::tenant(const std::string& name) const {
  require_unrevoked();
  if (is_admin()) return parts_.registry.find(name);
  if (!may_name(name)) throw denied();
  auto found = parts_.registry.find(name);
  if (!is_server() && found->cluster().system_identifier != grant_->record().system_identifier())
    throw denied();
  return found;
}

std::shared_ptr<tenant::Tenant> Caller::whole_tenant(const std::string& name) const {
  if (grant_ && !grant_->record().branch().empty()) throw denied();
  return tenant(name);
}

std::shared_ptr<tenant::Tenant> Caller::tenant_of(const v1::Branch& named, bool is_running) const {
  std::shared_ptr<tenant::Tenant> found;
  try {
    found = tenant(named.tenant());
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound || !is_running || parts_.registry.tier() == nullptr) throw;
    throw branch::not_served(named.tenant());
  }
  if (!grant_ || grant_->record().branch().empty()) return found;
  if (is_server() && branch_name(named) == grant_->record().branch()) {
    if (found->record_named(branch_name(named)).id() == grant_->branch_id()) return found;
    throw Error(Code::kSuperseded, "{}/{} has been reset or restored", named.tenant(),
                branch_name(named));
  }
  if (!may_use(found->catalog(), branch_name(named))) throw denied();
  return found;
}

std::vector<std::string> Caller::tenant_names() const {
  std::vector<std::string> names = parts_.registry.names();
  if (!is_admin())
    std::erase_if(names, [&](const auto& name) { return name != grant_->record().tenant(); });
  return names;
}

bool Caller::may_use(const tenant::Catalog& catalog, const std::string& branch) const {
  if (!grant_ || grant_->record().branch().empty()) return true;
  if (const BranchRecord* named = catalog.named(branch); is_server())
    return named != nullptr && named->id() == grant_->branch_id();
  for (const BranchRecord* each = catalog.named(branch); each != nullptr;
       each = catalog.with_id(each->parent_id())) {
    if (each->name() == grant_->record().branch()) return true;
  }
  return false;
}

void Caller::require_parent_too(const tenant::Catalog& catalog, const std::string& branch) const {
  if (!may_use(catalog, branch) || (grant_ && branch == grant_->record().branch())) throw denied();
}

}  // namespace varve::control
