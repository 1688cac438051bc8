#include "sidecar/tenant/registry.h"

#include "common/home.h"

namespace varve::tenant {
namespace {

constexpr std::string_view kDraftPrefix = ".draft-";

}  // namespace

Registry::Registry(io::Disk& disk, const io::Path& home, Options options)
    : disk_(disk),
      directory_(home / kTenantsFolder),
      scratch_directory_(home / "redo.tmp"),
      options_(std::move(options)) {
  disk_.remove(scratch_directory_);
  disk_.make_directory_durably(directory_);
  disk_.sync_directory(directory_);
  for (const std::string& name : disk_.list(directory_)) {
    if (name.starts_with(kDraftPrefix)) {
      disk_.remove(directory_ / name);
    } else {
      tenants_[name];
    }
  }
}

std::vector<std::string> Registry::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(tenants_.size());
  for (const auto& [name, tenant] : tenants_) names.push_back(name);
  return names;
}

std::shared_ptr<Tenant> Registry::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = tenants_.find(name);
  if (found == tenants_.end()) {
    throw Error(Code::kNotFound, "tenant \"{}\" does not exist", name.substr(0, 100))
        .with_hint("\"varve status\" lists the tenants, and \"varve init\" makes one.");
  }
  if (!found->second) {
    found->second =
        std::make_shared<Tenant>(disk_, directory_ / name, scratch_directory_, options_);
  }
  return found->second;
}

void Registry::require_free_locked(const std::string& name) const {
  if (tenants_.contains(name)) throw Error(Code::kExists, "tenant \"{}\" already exists", name);
}

void Registry::require_free(const std::string& name) const {
  check_name("tenant", name);
  const std::lock_guard lock(mutex_);
  require_free_locked(name);
}

io::Path Registry::new_draft(const std::string& name) {
  require_free(name);
  return directory_ / fmt::format("{}{}", kDraftPrefix, random_id());
}

void Registry::remove(const std::string& name, bool force, const std::function<void()>& let_go) {
  std::shared_ptr<Tenant> tenant;
  try {
    tenant = find(name);
  } catch (const Error& error) {
    if (error.code() != Code::kDamaged || !force) throw;
  }
  if (tenant) tenant->shut_down(force);
  let_go();
  std::unique_lock<std::mutex> no_maintenance;
  if (tenant) no_maintenance = std::unique_lock(tenant->maintenance_mutex());
  // Under this name, a crash leaves it to be removed at the next start.
  const io::Path doomed = directory_ / fmt::format("{}{}", kDraftPrefix, random_id());
  {
    const std::lock_guard lock(mutex_);
    disk_.rename(directory_ / name, doomed);
    tenants_.erase(name);
  }
  disk_.sync_directory(directory_);
  disk_.remove(doomed);
}

void Registry::adopt(const io::Path& draft, const std::string& name) {
  const std::lock_guard lock(mutex_);
  require_free_locked(name);
  disk_.rename(draft, directory_ / name);
  disk_.sync_directory(directory_);
  tenants_[name];
}

}  // namespace varve::tenant
