// How a tenant's branches are made, rewound and deleted.
#include <absl/strings/str_join.h>
#include "sidecar/branch/points.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"
#include "sidecar/tenant/tenant.h"

namespace varve::tenant {
namespace {

std::string name_for_old_head(const Catalog& catalog, const std::string& name,
                              std::string_view occasion) {
  for (int number = 1;; ++number) {
    std::string candidate = fmt::format("{:.40}-before-{}-{}", name, occasion, number);
    if (catalog.named(candidate) == nullptr) return candidate;
  }
}

}  // namespace

// GC moves horizons under the same lock, so the fork is either refused here or kept.
BranchRecord Tenant::sprout(branch::Branch& base, wal::Head fork, const PrimaryRecord& primary) {
  if (fork.end < base.horizon().lsn)
    throw base.outside_window(fmt::format("LSN {}", fork.end), true);
  catalog_.require_room();
  BranchRecord record = Catalog::sprout(*catalog_.with_id(base.id()), fork.end);
  open_.expect_strays();
  branch::Branch::create(context_.disk, directory_ / kBranchesFolder / record.id(), fork, primary);
  return record;
}

std::string Tenant::create(const NewBranch& request, const Cancelled& cancelled) {
  const bool temporary = request.name.empty();
  const std::string name = temporary ? "past-" + random_id().substr(0, 12) : request.name;
  check_name("branch", name);
  const auto base = branch(request.from);
  const wal::Head fork = request.is_exact ? branch::History(*base, cancelled).resolve(request.point)
                                          : branch::fork_at(*base, request.point, cancelled);

  const std::lock_guard change(change_mutex_);
  const std::lock_guard lock(mutex_);
  if (catalog_.named(name) != nullptr) {
    throw Error(Code::kExists, "branch {}/{} already exists", context_.tenant, name);
  }
  // An export, or a look at the past, must be possible on a full disk.
  std::optional<io::Reserve> room;
  if (temporary) room.emplace(io::Reserve::kPart);
  BranchRecord record = sprout(*base, fork);
  if (const BranchRecord* parent = catalog_.with_id(base->id()); parent->temporary())
    record.set_parent_id(parent->parent_id());
  record.set_name(name);
  record.set_temporary(temporary);
  record.set_expires_us(to_us(request.expires));
  Catalog next = catalog_;
  next.add(record);
  commit(std::move(next));
  return record.id();
}

void Tenant::note_minor(const branch::Branch& branch, uint32_t minor) {
  if (minor <= branch.newest_minor()) return;
  configure([&](Catalog& catalog) {
    if (catalog.with_id(branch.id()) == nullptr) return;
    BranchRecord::Minor& entry = *catalog.edit(branch.id()).add_minors();
    entry.set_from_lsn(branch.head().value);
    entry.set_number(minor);
  });
}

void Tenant::note_guest(const branch::Branch& branch, const std::string& token_id) {
  if (token_id.empty()) return;
  if (const auto known = branch.guests(); !known.empty() && known.back() == token_id) return;
  configure([&](Catalog& catalog) {
    if (catalog.with_id(branch.id()) == nullptr) return;
    auto& guests = *catalog.edit(branch.id()).mutable_guests();
    Lsn from = branch.start();
    if (const auto old = std::ranges::find(guests, token_id, &BranchRecord::Guest::token_id);
        old != guests.end()) {
      from = std::min(from, Lsn{old->from_lsn()});
      guests.erase(old);
    }
    BranchRecord::Guest& entry = *guests.Add();
    // Its skeletons may claim to serve from anywhere in the branch's own history.
    entry.set_from_lsn(from.value);
    entry.set_token_id(token_id);
  });
}

void Tenant::require_unprotected(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (!require(name).is_protected()) return;
  throw Error(Code::kRefused, "{}/{} is protected", context_.tenant, name)
      .with_hint(
          fmt::format("\"varve branch protect {}/{} --off\" lifts that.", context_.tenant, name));
}

// From here on no commit can be acknowledged on the branch, by any directory that exists now.
void Tenant::stop_primary(const std::string& id, bool force) {
  std::shared_ptr<branch::Branch> branch;
  try {
    branch = branch_with_id(id);
  } catch (const Error& error) {
    if (error.code() == Code::kTimedOut) throw;
    return;  // What cannot be opened has no primary, and must still be deletable.
  }
  if (!force && branch->acceptor().stays_connected()) {
    throw Error(Code::kRefused, "{} has a running compute", branch->name())
        .with_hint(fmt::format("Stop it with \"varve stop {}\". To delete, --force does that too.",
                               branch->name()));
  }
  branch->acceptor().claim(random_id(), true);
}

std::string Tenant::reset(const std::string& name, bool dry_run) {
  const std::lock_guard change(change_mutex_);
  require_unprotected(name);
  const BranchRecord old = *catalog().named(name);
  if (old.parent_id().empty())
    throw Error(Code::kRefused, "{}/{} has no parent to be reset to", context_.tenant, name);
  if (dry_run) return old.id();
  if (!old.masking_script().empty()) {
    throw Error(Code::kRefused, "{}/{} is masked, and would lose that", context_.tenant, name)
        .with_hint("\"varve branch reset\" runs its script again.");
  }
  const auto parent = branch_with_id(old.parent_id());
  stop_primary(old.id(), false);

  const std::lock_guard lock(mutex_);
  const BranchRecord heir = sprout(*parent, parent->log().head());
  Catalog next = catalog_;
  next.succeed(old.id(), heir);
  next.remove(old.id());
  commit(std::move(next));
  return heir.id();
}

std::string Tenant::restore(const std::string& name, const Point& point, bool dry_run,
                            const Cancelled& cancelled) {
  const std::lock_guard change(change_mutex_);
  require_unprotected(name);
  const auto old = branch(name);
  old->acceptor().require_own_writer("be restored", "Make a branch from that point instead.");
  const wal::Head fork = branch::fork_at(*old, point, cancelled);
  if (dry_run) return old->id();
  stop_primary(old->id(), false);

  const std::lock_guard lock(mutex_);
  set_aside(*old, sprout(*old, fork), "restore");
  return old->id();
}

std::string Tenant::set_aside(branch::Branch& old, const BranchRecord& heir,
                              std::string_view occasion) {
  Catalog next = catalog_;
  next.succeed(old.id(), heir);
  std::string name = name_for_old_head(next, next.with_id(heir.id())->name(), occasion);
  next.edit(old.id()).set_name(name);
  next.edit(heir.id()).set_is_protected(next.with_id(old.id())->is_protected());
  next.edit(old.id()).set_renamed_at_lsn(old.head().value);
  commit(std::move(next));
  return name;
}

std::string Tenant::rewind_followed(Lsn lsn, const Cancelled& cancelled) {
  const std::lock_guard change(change_mutex_);
  const auto old = branch(std::string(kMainBranch));
  const wal::Head fork = branch::History(*old, cancelled).resolve(lsn);
  old->acceptor().begin_following();
  std::unique_lock lock(mutex_);
  std::string name = set_aside(*old, sprout(*old, fork, follower_record()), "failover");
  lock.unlock();
  old->acceptor().claim(random_id(), true);
  return name;
}

std::string Tenant::publish_masked(const MaskedBranch& masked, const Cancelled& cancelled) {
  check_name("branch", masked.name);
  if (masked.script.size() > kMaxMaskingBytes || masked.database.size() > kMaxMaskingBytes)
    throw Error(Code::kInvalid, "a masking script is at most {} bytes long", kMaxMaskingBytes);
  if (masked.columns.size() > 2 * kMaxMaskingBytes)
    throw Error(Code::kInvalid, "the list of columns is over {} bytes", 2 * kMaxMaskingBytes);
  const std::lock_guard change(change_mutex_);
  const auto made = branch(masked.temporary);
  Catalog next = catalog();
  BranchRecord record = *next.with_id(made->id());
  if (!record.temporary()) throw Error(Code::kInvalid, "{} is not temporary", made->name());
  if (!masked.replaces && next.named(masked.name) != nullptr) {
    throw Error(Code::kExists, "branch {}/{} already exists", context_.tenant, masked.name);
  }
  stop_primary(made->id(), false);
  const Lsn floor =
      Lsn{made->newest_skeleton().index.redo_lsn()}.round_down(cluster().wal.segment_size);
  if (floor <= made->start()) {
    throw Error(Code::kRefused, "{} has no skeleton that is clear of its parent's WAL",
                made->name());
  }
  made->ingester().wait_for(made->head(), cancelled);

  record.set_name(masked.name);
  record.set_temporary(false);
  record.set_expires_us(to_us(masked.expires));
  record.set_horizon_lsn(made->head().value);
  record.set_horizon_us(to_us(now()));
  record.set_wal_floor_lsn(floor.value);
  record.set_masking_script(masked.script);
  record.set_masking_database(masked.database);
  record.set_masking_columns(masked.columns);
  record.set_masking_token_id(masked.token_id);
  next.forget(made->id());
  if (masked.replaces) {
    require_unprotected(masked.name);
    const std::string old_id = next.named(masked.name)->id();
    stop_primary(old_id, false);
    next.succeed(old_id, record);
    next.remove(old_id);
  } else {
    next.add(record);
  }
  {
    const std::lock_guard lock(mutex_);
    commit(std::move(next));
  }
  options_.on_deleted({context_.tenant, masked.temporary});
  return made->id();
}

void Tenant::remove(const std::string& name, bool force) {
  const std::lock_guard change(change_mutex_);
  remove_locked(name, force);
}

void Tenant::remove_locked(const std::string& name, bool force) {
  const io::Reserve room;
  require_unprotected(name);
  Catalog next = catalog();
  const BranchRecord record = *next.named(name);
  if (const auto children = next.children(record.id()); !children.empty()) {
    throw Error(Code::kRefused, "{}/{} has children: {}", context_.tenant, name,
                absl::StrJoin(children, ", "))
        .with_hint("Delete them first.");
  }
  if (record.parent_id().empty()) {
    throw Error(Code::kRefused, "{}/{} is the tenant's last branch", context_.tenant, name)
        .with_hint(fmt::format("\"varve tenant delete {}\" deletes the tenant.", context_.tenant));
  }
  stop_primary(record.id(), force);
  next.remove(record.id());
  {
    const std::lock_guard lock(mutex_);
    commit(std::move(next));
    open_.sweep(catalog_);
  }
  options_.on_deleted({context_.tenant, name});
}

BranchRecord Tenant::edit(const std::string& name,
                          const std::function<void(BranchRecord&)>& change) {
  const std::scoped_lock locks(change_mutex_, mutex_);
  BranchRecord record = require(name);
  change(record);
  if (record.SerializeAsString() == require(name).SerializeAsString() && !catalog_in_doubt_)
    return record;
  Catalog next = catalog_;
  next.edit(record.id()) = record;
  commit(std::move(next));
  return record;
}

std::optional<std::string> Tenant::find_expired() const {
  const std::lock_guard lock(mutex_);
  for (const BranchRecord& each : catalog_.record().branches()) {
    if (each.expires_us() != 0 && time_from_us(each.expires_us()) <= now() &&
        !each.name().empty() && !each.is_protected() && catalog_.children(each.id()).empty()) {
      return each.name();
    }
  }
  return std::nullopt;
}

void Tenant::remove_expired() {
  while (find_expired()) {
    // Found again under the lock, since its name may have passed to a new branch.
    const std::lock_guard change(change_mutex_);
    if (const auto name = find_expired()) {
      remove_locked(*name, true);
      log::info("{}/{} has expired", context_.tenant, *name);
    }
  }
}

}  // namespace varve::tenant
