#include "sidecar/tenant/registry.h"

#include "sidecar/io/reserve.h"
#include "sidecar/tenant/reconcile.h"

namespace varve::tenant {
namespace {

constexpr std::string_view kStagingPrefix = ".draft-";

}  // namespace

Registry::Registry(io::Disk& disk, remote::Tier* tier, const io::Path& home, Options options,
                   Enrol enrol)
    : disk_(disk),
      tier_(tier),
      directory_(home / kTenantsFolder),
      scratch_directory_(home / "redo.tmp"),
      options_(std::move(options)),
      enrol_(std::move(enrol)) {
  disk_.remove(scratch_directory_);
  disk_.make_directory_durably(directory_);
  disk_.sync_directory(directory_);
  for (const std::string& name : disk_.list(directory_)) {
    if (name.starts_with(kStagingPrefix)) {
      disk_.remove(directory_ / name);
    } else {
      tenants_[name].is_withheld = is_in_group();
    }
  }
}

std::vector<std::string> Registry::names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, entry] : tenants_) {
    if (!entry.is_withheld) names.push_back(name);
  }
  return names;
}

std::vector<std::string> Registry::folder_names() const {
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
        .with_hint(
            fmt::format("\"varve status\" lists the tenants, and \"varve init\" makes one.{}",
                        tier_ ? " \"varve tenant load\" brings one from the bucket." : ""));
  }
  auto& [mirror, tenant, was_tried, is_withheld] = found->second;
  if (tenant) return tenant;
  if (is_withheld) throw branch::not_served(name);
  was_tried = true;
  if (tier_ == nullptr) {
    remote::Mirror::do_without(disk_, directory_ / name);
  } else if (!mirror) {
    mirror = remote::Mirror::open(*tier_, name, directory_ / name, role_of);
  }
  // A group has done that before it published anything.
  if (mirror && !is_in_group()) reconcile(*mirror, directory_ / name);
  return tenant = std::make_shared<Tenant>(disk_, mirror, directory_ / name, scratch_directory_,
                                           options_);
}

std::vector<std::string> Registry::unopenable_names() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, entry] : tenants_) {
    if (entry.was_tried && !entry.tenant) names.push_back(name);
  }
  return names;
}

uint32_t Registry::try_redo(const TenantRecord& record) const {
  const redo::WorkerRecipe recipe{scratch_directory_, record.pg_bindir(), record.pg_major(),
                                  record.control_file()};
  const redo::Worker worker(recipe);
  return redo::program_minor(recipe).value_or(0);
}

std::vector<std::shared_ptr<Tenant>> Registry::open_tenants() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<Tenant>> open;
  for (const auto& [name, entry] : tenants_) {
    if (entry.tenant) open.push_back(entry.tenant);
  }
  return open;
}

remote::Tier& Registry::require_tier() const {
  if (tier_ != nullptr) return *tier_;
  throw Error(Code::kRefused, "this sidecar has no bucket")
      .with_hint("Set remote.url in varve.toml, and start it again.");
}

std::shared_ptr<remote::Mirror> Registry::mirror_of(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = tenants_.find(name);
  return found == tenants_.end() ? nullptr : found->second.mirror;
}

void Registry::require_free_locked(const std::string& name) const {
  if (tenants_.contains(name)) throw Error(Code::kExists, "tenant \"{}\" already exists", name);
}

void Registry::require_free(const std::string& name) const {
  check_name("tenant", name);
  const std::lock_guard lock(mutex_);
  require_free_locked(name);
}

std::shared_ptr<void> Registry::reserve(const std::string& name) {
  check_name("tenant", name);
  const std::lock_guard lock(mutex_);
  require_free_locked(name);
  if (tier_ == nullptr) return nullptr;
  if (!reserved_.insert(name).second)
    throw Error(Code::kExists, "tenant \"{}\" is already being made or loaded", name);
  return {nullptr, [this, name](void*) {
            const std::lock_guard ending(mutex_);
            reserved_.erase(name);
          }};
}

// Under such a name, a crash leaves a folder to be removed at the next start.
io::Path Registry::staging_path() const {
  return directory_ / fmt::format("{}{}", kStagingPrefix, random_id());
}

void Registry::adopt(const io::Path& staging, const std::string& name,
                     std::shared_ptr<remote::Mirror> mirror) {
  // With a bucket, nobody else can have the name. A round's lock comes before ours.
  if (mirror) mirror->move_to(directory_ / name);
  const std::lock_guard lock(mutex_);
  require_free_locked(name);
  if (!mirror) disk_.rename(staging, directory_ / name);
  tenants_[name] = {.mirror = std::move(mirror), .is_withheld = is_in_group()};
}

void Registry::enrol(const std::string& name) const {
  if (enrol_) enrol_(name);
}

bool Registry::has_folder(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return tenants_.contains(name);
}

bool Registry::serves(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return tenants_.contains(name) && !tenants_.at(name).is_withheld;
}

void Registry::admit(const std::string& name, std::shared_ptr<remote::Mirror> mirror) {
  const std::lock_guard lock(mutex_);
  tenants_.at(name) = {.mirror = std::move(mirror)};
}

std::shared_ptr<Tenant> Registry::withhold(const std::string& name) {
  std::unique_lock lock(mutex_);
  if (!tenants_.contains(name)) return nullptr;
  const Entry last = std::exchange(tenants_.at(name), {.is_withheld = true});
  lock.unlock();
  if (last.mirror) {
    last.mirror->close();
    last.mirror->await_last_round();
  }
  return last.tenant;
}

std::string Registry::remove(const std::string& name, bool force,
                             const std::function<void(bool lives_on)>& let_go) {
  std::shared_ptr<Tenant> tenant;
  try {
    tenant = find(name);
  } catch (const Error& error) {
    if ((error.code() != Code::kDamaged && error.code() != Code::kRefused) || !force) throw;
  }
  const auto mirror = mirror_of(name);
  const bool is_ours = mirror && mirror->is_ours();
  if (const io::Reserve room; tenant) tenant->shut_down(force);
  let_go(mirror && !is_ours && mirror->status().generation != 0);

  std::unique_lock<std::mutex> no_maintenance;
  if (tenant) no_maintenance = std::unique_lock(tenant->maintenance_mutex());
  std::string warning;
  try {
    if (mirror) mirror->close();
    if (is_ours) mirror->remove_from_bucket();
  } catch (const Error& error) {
    warning =
        fmt::format("The bucket may still have objects under \"{}/\": {}", name, error.what());
  }
  discard(name);
  return warning;
}

void Registry::move_out(const std::string& name, const io::Path& destination) {
  Entry last;  // So that the tenant's threads are not awaited under the lock.
  std::unique_lock lock(mutex_);
  if (tenants_.contains(name)) last = tenants_.at(name);
  lock.unlock();
  if (last.tenant) last.tenant->stop_ingest();
  lock.lock();
  disk_.rename(directory_ / name, destination);
  last = std::move(tenants_[name]);
  tenants_.erase(name);
  lock.unlock();
  disk_.sync_directory(destination.parent_path());
  disk_.sync_directory(directory_);
}

void Registry::discard(const std::string& name) {
  const io::Reserve room;
  const io::Path doomed = staging_path();
  move_out(name, doomed);
  disk_.remove(doomed);
}

}  // namespace varve::tenant
