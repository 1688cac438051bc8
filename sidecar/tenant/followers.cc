#include "sidecar/tenant/followers.h"

#include "sidecar/io/logging.h"

namespace varve::tenant {
namespace {

constexpr std::chrono::seconds kDropPatience{20};

std::string try_to_drop_slot(const SourceRecord& record, bool wait = true) {
  const auto deadline = std::chrono::steady_clock::now() + kDropPatience;
  try {
    drop_slot(record, wait, [&] { return std::chrono::steady_clock::now() > deadline; });
    return "";
  } catch (const Error& error) {
    // Then the old address and the new lead to one server.
    if (!wait && std::string_view(error.what()).find("is active") != std::string_view::npos)
      return "";
    return fmt::format(
        "The replication slot on this server could not be dropped, and would fill its disk. "
        "Run this there: SELECT pg_drop_replication_slot('{}');\n{}",
        record.slot(), error.what());
  }
}

}  // namespace

Followers::Followers(Registry& registry) : registry_(registry) {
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
  auto follower = std::make_shared<Follower>(registry_.find(tenant));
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
    make_first_copy(registry_, request);
  }
  std::unique_lock change(change_mutex_);
  const std::string old_address = status(request.tenant).value_or(FollowerStatus()).address;
  const auto old = exists ? std::optional(change_address(request)) : std::nullopt;
  const auto follower = start(request.tenant);
  change.unlock();
  const FollowerStatus begun = follower->await_start();
  if (!begun.streaming) {
    throw Error::from_wire(static_cast<int>(Code::kRefused),
                           fmt::format("tenant \"{}\" exists, but is not streaming: {}",
                                       request.tenant, begun.problem));
  }
  // Only now, since the old server may have had the last copy of some WAL.
  return old && old_address != begun.address ? try_to_drop_slot(*old, false) : "";
}

SourceRecord Followers::change_address(const FollowRequest& request) {
  const auto tenant = registry_.find(request.tenant);
  ingest::Source source(request.conninfo, ingest::Source::Protocol::kReplication,
                        request.cancelled);
  if (ingest::identify(source).system_identifier != tenant->cluster().system_identifier) {
    throw Error(Code::kExists, "tenant \"{}\" already exists, and follows another cluster",
                request.tenant);
  }
  stop(request.tenant);
  SourceRecord old = kSourceFile.read(registry_.disk(), tenant->directory());
  SourceRecord record = old;
  record.set_conninfo(request.conninfo);
  kSourceFile.write(tenant->disk(), tenant->directory(), record);
  return old;
}

std::optional<FollowerStatus> Followers::status(const std::string& tenant) const {
  const std::lock_guard lock(mutex_);
  const auto found = followers_.find(tenant);
  return found == followers_.end() ? std::nullopt : std::optional(found->second->status());
}

std::string Followers::end(const std::string& tenant) {
  const std::lock_guard change(change_mutex_);
  stop(tenant);
  if (!has_source(tenant)) return "";
  try {
    return try_to_drop_slot(kSourceFile.read(registry_.disk(), registry_.directory_of(tenant)));
  } catch (const Error& error) {
    return fmt::format("Drop the replication slot \"varve_...\" on the source: {}", error.what());
  }
}

}  // namespace varve::tenant
