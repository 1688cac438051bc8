#include "sidecar/import/followers.h"

#include "sidecar/io/logging.h"
#include "sidecar/tenant/reconcile.h"

namespace varve::importing {
namespace {

constexpr std::chrono::seconds kDropTimeout{20};

Cancelled after_drop_timeout() {
  return [deadline = std::chrono::steady_clock::now() + kDropTimeout] {
    return std::chrono::steady_clock::now() > deadline;
  };
}

std::string slot_warning(const std::string& slot, std::string_view why) {
  return fmt::format(
      "The replication slot on this server could not be dropped, and would fill its disk. "
      "Run this there: SELECT pg_drop_replication_slot('{}');\n{}",
      slot, why);
}

}  // namespace

Followers::Followers(tenant::Registry& registry) : registry_(registry) {
  for (const std::string& name : registry_.names()) resume(name);
}

void Followers::pause(const std::string& tenant) {
  const std::lock_guard change(change_mutex_);
  stop(tenant);
}

void Followers::resume(const std::string& tenant) {
  const std::lock_guard change(change_mutex_);
  try {
    if (has_source(tenant) && !status(tenant)) start(tenant);
  } catch (const Error& error) {
    log::error("cannot follow {}: {}", tenant, error.what());
  }
}

bool Followers::has_source(const std::string& tenant) const {
  return std::ranges::count(registry_.names(), tenant) > 0 &&
         registry_.disk().has(registry_.directory_of(tenant) / kSourceFile.name);
}

std::shared_ptr<Follower> Followers::start(const std::string& tenant) {
  const auto found = registry_.find(tenant);
  SourceRecord record = kSourceFile.read(found->disk(), found->directory());
  auto access = std::make_shared<Access>(registry_.disk(), registry_.home(), record);
  // Version 1 of the file was first written with them.
  if (const std::string bare = without_secrets(record.conninfo()); bare != record.conninfo()) {
    record.set_conninfo(bare);
    kSourceFile.write(found->disk(), found->directory(), record);
  }
  auto follower = std::make_shared<Follower>(found, std::move(access));
  const std::lock_guard lock(mutex_);
  return followers_[tenant] = follower;
}

void Followers::stop(const std::string& tenant) {
  std::unique_lock lock(mutex_);
  const auto taken = followers_.extract(tenant);
  lock.unlock();
  if (taken) taken.mapped()->stop();
}

std::string Followers::follow(const FollowRequest& request) {
  const bool exists = has_source(request.tenant);
  if (!exists) {
    registry_.require_free(request.tenant);
    make_initial_copy(registry_, request);
  }
  std::unique_lock change(change_mutex_);
  if (exists) change_address(request);
  const auto follower = start(request.tenant);
  change.unlock();
  const FollowerStatus begun = follower->await_start();
  if (!begun.streaming) {
    throw Error::from_wire(static_cast<int>(Code::kRefused),
                           fmt::format("tenant \"{}\" exists, but is not streaming: {}",
                                       request.tenant, begun.problem));
  }
  // Only now, since the old server may have had the last copy of some WAL.
  const std::string problem = follower->access().drop_former_slots(after_drop_timeout());
  return problem.empty() ? "" : slot_warning(begun.slot, problem);
}

void Followers::change_address(const FollowRequest& request) {
  const auto tenant = registry_.find(request.tenant);
  Source source(request.conninfo, Source::Protocol::kReplication, request.cancelled);
  if (identify(source).system_identifier != tenant->cluster().system_identifier) {
    throw Error(Code::kExists, "tenant \"{}\" already exists, and follows another cluster",
                request.tenant);
  }
  stop(request.tenant);
  SourceRecord record = kSourceFile.read(registry_.disk(), tenant->directory());
  record.set_conninfo(without_secrets(request.conninfo));
  kSourceFile.write(tenant->disk(), tenant->directory(), record);
  Access(registry_.disk(), registry_.home(), record).set_conninfo(request.conninfo);
}

std::optional<FollowerStatus> Followers::status(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = followers_.find(tenant);
  return found == followers_.end() ? std::nullopt : std::optional(found->second->status());
}

std::optional<FollowerStatus> Followers::status_of_followed(const std::string& tenant) const {
  if (auto running = status(tenant)) return running;
  try {
    kSourceFile.read(registry_.disk(), registry_.directory_of(tenant));
    return std::nullopt;  // It is just starting or stopping.
  } catch (const Error& error) {
    return FollowerStatus{
        .slot = "varve_...",
        .problem = fmt::format("its source is not followed, and may keep WAL for its slot: {}",
                               error.what())};
  }
}

void Followers::refresh_settings(const std::string& tenant) const {
  std::unique_lock lock(mutex_);
  const auto follower = followers_.contains(tenant) ? followers_.at(tenant) : nullptr;
  lock.unlock();
  if (follower) follower->settings().refresh();
}

std::string Followers::end(const std::string& tenant) {
  const std::lock_guard change(change_mutex_);
  stop(tenant);
  std::string slot = "varve_...";
  if (!has_source(tenant)) {
    const bool has_lost_it = std::ranges::count(registry_.names(), tenant) > 0 &&
                             tenant::is_followed(registry_.disk(), registry_.directory_of(tenant));
    return has_lost_it ? slot_warning(slot, "The tenant's file \"source\" is missing.") : "";
  }
  try {
    const SourceRecord record = kSourceFile.read(registry_.disk(), registry_.directory_of(tenant));
    slot = record.slot();
    Access access(registry_.disk(), registry_.home(), record);
    std::string warning;
    try {
      const std::string why = drop_slots(access, slot, after_drop_timeout());
      if (!why.empty()) warning = slot_warning(slot, why);
    } catch (const Error& error) {
      warning = slot_warning(slot, error.what());
    }
    access.remove();
    return warning;
  } catch (const Error& error) {
    return slot_warning(slot, error.what());
  }
}

}  // namespace varve::importing
