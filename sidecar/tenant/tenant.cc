#include "sidecar/tenant/tenant.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>

#include <thread>
#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"
#include "sidecar/tenant/history.h"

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

Tenant::Tenant(io::Disk& disk, std::shared_ptr<remote::Mirror> mirror, io::Path directory,
               const io::Path& scratch_directory, const Options& options)
    : mirror_(std::move(mirror)),
      directory_(std::move(directory)),
      gate_(directory_.filename(), mirror_.get()),
      share_(disk.share_of(directory_)),
      options_(options),
      record_(kTenantFile.read(disk, directory_)),
      redo_({scratch_directory, record_.pg_bindir(), record_.pg_major(), record_.control_file()},
            options.redo_workers),
      context_{mirror_ ? mirror_->disk() : disk,
               redo_,
               directory_.filename(),
               wal::ControlFile::parse(record_.control_file(), record_.pg_major()),
               options.open_layer_bytes,
               options.codec,
               gate_,
               quota_,
               mirror_.get()},
      catalog_(kCatalogFile.read(disk, directory_)),
      open_(context_, directory_ / kBranchesFolder, options.idle_after) {
  // A sync that makes its name durable may have failed, or never been reached.
  disk.sync_directory(directory_.parent_path());
  disk.sync_directory(directory_);
  apply_policy();
  // Their holders' streams ended with the last sidecar.
  const Catalog found = catalog_;
  for (const BranchRecord& each : found.record().branches()) {
    if (each.temporary() && !each.name().empty()) catalog_.edit(each.id()).set_expires_us(1);
  }
}

Catalog Tenant::catalog() const {
  const std::lock_guard lock(mutex_);
  return catalog_;
}

const BranchRecord& Tenant::require(const std::string& name) const {
  const BranchRecord* record = is_shut_down_ ? nullptr : catalog_.named(name);
  if (record != nullptr) return *record;
  throw Error(Code::kNotFound, "tenant \"{}\" has no branch \"{}\"", context_.tenant, name)
      .with_hint("\"varve branch list\" shows the branches.");
}

std::shared_ptr<Branch> Tenant::branch(const std::string& name) {
  gate_.require_open();
  std::unique_lock lock(mutex_);
  return open_.open(lock, catalog_, require(name).id());
}

std::shared_ptr<Branch> Tenant::branch_with_id(const std::string& id) {
  std::unique_lock lock(mutex_);
  return open_.open(lock, catalog_, id);
}

std::vector<std::shared_ptr<Branch>> Tenant::open_branches() const {
  const std::lock_guard lock(mutex_);
  return open_.all();
}

remote::Mirror::Heads Tenant::heads() const {
  const std::lock_guard lock(mutex_);
  return open_.heads();
}

void Tenant::commit(Catalog next) {
  gate_.require_open();
  if (is_shut_down_) throw Error(Code::kNotFound, "tenant \"{}\" has been deleted", name());
  catalog_in_doubt_ = true;
  kCatalogFile.write(context_.disk, directory_, next.record());
  catalog_in_doubt_ = false;
  catalog_ = std::move(next);
  open_.update(catalog_);
}

// GC moves horizons under the same lock, so the fork is either refused here or kept.
BranchRecord Tenant::sprout(Branch& base, wal::Head fork, const PrimaryRecord& primary) {
  if (fork.end < base.horizon().lsn)
    throw base.outside_window(fmt::format("LSN {}", fork.end), true);
  catalog_.require_room();
  BranchRecord record = Catalog::sprout(*catalog_.with_id(base.id()), fork.end);
  open_.expect_strays();
  Branch::create(context_.disk, directory_ / kBranchesFolder / record.id(), fork, primary);
  return record;
}

std::string Tenant::create(const NewBranch& request, const ingest::Cancelled& cancelled) {
  const bool temporary = request.name.empty();
  const std::string name = temporary ? "past-" + random_id().substr(0, 12) : request.name;
  check_name("branch", name);
  const auto base = branch(request.from);
  const wal::Head fork = History(*base, cancelled).resolve(request.point);

  const std::lock_guard change(change_mutex_);
  const std::lock_guard lock(mutex_);
  if (catalog_.named(name) != nullptr) {
    throw Error(Code::kExists, "branch {}/{} already exists", context_.tenant, name);
  }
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

void Tenant::require_unprotected(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (!require(name).is_protected()) return;
  throw Error(Code::kRefused, "{}/{} is protected", context_.tenant, name)
      .with_hint(
          fmt::format("\"varve branch protect {}/{} --off\" lifts that.", context_.tenant, name));
}

// From here on no commit can be acknowledged on the branch, by any directory that exists now.
void Tenant::stop_primary(const std::string& id, bool force) {
  std::shared_ptr<Branch> branch;
  try {
    branch = branch_with_id(id);
  } catch (const Error& error) {
    if (error.code() == Code::kTimedOut) throw;
    return;  // What cannot be opened has no primary, and must still be deletable.
  }
  if (!force && branch->primary().stays_connected()) {
    throw Error(Code::kRefused, "{} has a running compute", branch->name())
        .with_hint(fmt::format("Stop it with \"varve stop {}\". To delete, --force does that too.",
                               branch->name()));
  }
  branch->primary().claim(random_id(), true);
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
                            const ingest::Cancelled& cancelled) {
  const std::lock_guard change(change_mutex_);
  require_unprotected(name);
  const auto old = branch(name);
  old->primary().require_own_writer("be restored", "Make a branch from that point instead.");
  const wal::Head fork = History(*old, cancelled).resolve(point);
  if (dry_run) return old->id();
  stop_primary(old->id(), false);

  const std::lock_guard lock(mutex_);
  set_aside(*old, sprout(*old, fork), "restore");
  return old->id();
}

std::string Tenant::set_aside(Branch& old, const BranchRecord& heir, std::string_view occasion) {
  Catalog next = catalog_;
  next.succeed(old.id(), heir);
  std::string name = name_for_old_head(next, next.with_id(heir.id())->name(), occasion);
  next.edit(old.id()).set_name(name);
  next.edit(heir.id()).set_is_protected(next.with_id(old.id())->is_protected());
  next.edit(old.id()).set_renamed_at_lsn(old.head().value);
  commit(std::move(next));
  return name;
}

std::string Tenant::rewind_followed(Lsn lsn, const ingest::Cancelled& cancelled) {
  const std::lock_guard change(change_mutex_);
  const auto old = branch(std::string(kMainBranch));
  const wal::Head fork = History(*old, cancelled).resolve(lsn);
  old->primary().begin_following();
  std::unique_lock lock(mutex_);
  std::string name = set_aside(*old, sprout(*old, fork, follower_record()), "failover");
  lock.unlock();
  old->primary().claim(random_id(), true);
  return name;
}

std::string Tenant::publish(const MaskedBranch& masked, const ingest::Cancelled& cancelled) {
  check_name("branch", masked.name);
  if (masked.script.size() > kMaxMaskingBytes || masked.database.size() > kMaxMaskingBytes)
    throw Error(Code::kInvalid, "a masking script is at most {} bytes long", kMaxMaskingBytes);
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

void Tenant::protect(const std::string& name, bool is_protected) {
  const std::scoped_lock locks(change_mutex_, mutex_);
  Catalog next = catalog_;
  next.edit(require(name).id()).set_is_protected(is_protected);
  commit(std::move(next));
}

void Tenant::configure(const std::function<void(Catalog&)>& change) {
  {
    const io::Reserve room;
    const std::scoped_lock locks(change_mutex_, mutex_);
    Catalog next = catalog_;
    change(next);
    commit(std::move(next));
    apply_policy();
  }
  count_quota();
}

void Tenant::apply_policy() {
  const Limits& limits = catalog_.record().limits();
  if (share_)
    share_->set_policy(
        {std::max(limits.weight(), 1U), limits.max_iops(), limits.max_bytes_per_second()});
}

void Tenant::count_quota() {
  std::unique_lock lock(mutex_);
  const uint64_t limit = catalog_.record().limits().quota_bytes();
  if (limit == 0) return quota_.set(0, 0);
  const Catalog counted = catalog_;
  const bool was_idle = open_.all().empty();
  uint64_t used = 0;
  for (const BranchRecord& each : counted.record().branches()) {
    try {
      const auto known = open_.size_of(each.id());
      used += known ? *known : open_.open(lock, catalog_, each.id())->size_bytes();
    } catch (const Error&) {
      // It is reported to whoever uses it.
    }
  }
  quota_.set(catalog_.record().limits().quota_bytes(), used);
  if (was_idle) open_.close_unheld();
}

void Tenant::note_read(const Branch& branch, const ReadTimer& timer, const PageBatch& batch,
                       std::span<const redo::Job> jobs) {
  meter_.add(timer, batch, jobs);
  if (std::chrono::microseconds(timer.total_us()) < options_.slow_read) return;
  log::write(log::Level::kWarning, "slow read",
             {{"branch", branch.name()},
              {"pages", batch.size()},
              {"queue_us", timer.us(ReadTimer::kQueue)},
              {"plan_us", timer.us(ReadTimer::kPlan)},
              {"disk_us", timer.us(ReadTimer::kDisk)},
              {"redo_us", timer.us(ReadTimer::kRedo)}});
}

void Tenant::finish_logs() const {
  for (const auto& each : open_branches()) {
    try {
      if (gate_.is_open()) each->primary().finish_log_file();
    } catch (const Error& error) {
      log::warn("{}", error.what());
    }
  }
}

bool Tenant::while_closed(const std::string& id, const std::function<void()>& work) {
  // Background work holds a branch for a moment now and then.
  for (int tries = 0; tries < 40;
       ++tries, std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    std::unique_lock lock(mutex_);
    gate_.require_open();
    if (open_.while_closed(lock, id, work)) return true;
  }
  return false;
}

void Tenant::visit(const std::function<void()>& work) {
  const absl::Cleanup close = [this, was_idle = open_branches().empty()] {
    const std::lock_guard lock(mutex_);
    if (was_idle) open_.close_unheld();
  };
  work();
}

void Tenant::suspend() {
  gate_.close();
  {
    const std::scoped_lock locks(change_mutex_, mutex_);
    if (is_shut_down_) throw Error(Code::kNotFound, "tenant \"{}\" has been deleted", name());
  }
  for (const auto& each : open_branches()) each->primary().drain();
}

void Tenant::shut_down(bool force) {
  const std::lock_guard change(change_mutex_);
  gate_.require_open();
  const Catalog last = catalog();
  for (const BranchRecord& each : last.record().branches()) {
    if (!each.name().empty()) require_unprotected(each.name());
  }
  const auto running = open_branches();
  for (const auto& each : running) {
    if (!force && each->primary().stays_connected()) stop_primary(each->id(), false);
  }
  for (const auto& each : running) stop_primary(each->id(), true);
  {
    const std::lock_guard lock(mutex_);
    is_shut_down_ = true;
    catalog_ = Catalog({});
    open_.update(catalog_);
  }
  for (const BranchRecord& each : last.record().branches()) {
    if (!each.name().empty()) options_.on_deleted({context_.tenant, each.name()});
  }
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

void Tenant::tidy() {
  remove_expired();
  std::unique_lock lock(mutex_);
  auto idle = open_.idle();
  lock.unlock();
  // So that opening them again has no WAL to go through.
  for (const auto& each : idle) {
    try {
      if (each->ingester().problem().empty()) each->ingester().flush_now([] { return false; });
      each->primary().finish_log_file();  // The last is never evicted, nor checked to its end.
    } catch (const Error& error) {
      log::warn("{}", error.what());  // On a full disk, it is the sweep that makes room.
    }
  }
  idle.clear();
  lock.lock();
  if (!is_shut_down_ && !catalog_in_doubt_) open_.sweep(catalog_);
  lock.unlock();
  redo_.stop_if_idle(options_.idle_after);
  count_quota();
}

Catalog::Retained Tenant::advance_horizons(const std::map<std::string, Horizon>& horizons) {
  const std::scoped_lock locks(change_mutex_, mutex_);
  Catalog next = catalog_;
  for (const auto& [id, horizon] : horizons) {
    if (next.with_id(id) == nullptr) continue;
    BranchRecord& record = next.edit(id);
    if (horizon.lsn.value < record.horizon_lsn()) continue;  // It has been masked meanwhile.
    record.set_horizon_lsn(horizon.lsn.value);
    record.set_horizon_us(to_us(horizon.time));
    record.set_horizon_xid(horizon.xid);
  }
  if (!horizons.empty() || catalog_in_doubt_) commit(std::move(next));
  return catalog_.retained();
}

}  // namespace varve::tenant
