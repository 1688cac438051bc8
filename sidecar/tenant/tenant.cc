#include "sidecar/tenant/tenant.h"

#include <absl/cleanup/cleanup.h>

#include <thread>
#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"
#include "sidecar/tenant/branch_stats.h"

namespace varve::tenant {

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
      open_(context_, directory_ / kBranchesFolder, options_.tuning->idle_after) {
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

BranchRecord Tenant::record_of(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const BranchRecord* record = catalog_.with_id(id);
  return record != nullptr ? *record : BranchRecord();
}

BranchRecord Tenant::record_named(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return require(name);
}

const BranchRecord& Tenant::require(const std::string& name) const {
  const BranchRecord* record = is_shut_down_ ? nullptr : catalog_.named(name);
  if (record != nullptr) return *record;
  throw Error(Code::kNotFound, "tenant \"{}\" has no branch \"{}\"", context_.tenant, name)
      .with_hint("\"varve branch list\" shows the branches.");
}

std::shared_ptr<branch::Branch> Tenant::branch(const std::string& name) {
  gate_.require_open();
  std::unique_lock lock(mutex_);
  return open_branch(lock, require(name).id());
}

std::shared_ptr<branch::Branch> Tenant::branch_with_id(const std::string& id) {
  std::unique_lock lock(mutex_);
  return open_branch(lock, id);
}

// The id is a copy, since the catalog may change while the lock is let go.
std::shared_ptr<branch::Branch> Tenant::open_branch(std::unique_lock<std::mutex>& lock,
                                                    std::string id) {
  try {
    auto opened = open_.open(lock, catalog_, id);
    if (!lock) lock.lock();
    unopenable_.erase(id);
    return opened;
  } catch (const Error&) {
    if (!lock) lock.lock();
    forget_stats(*this, id);
    unopenable_.insert(std::move(id));
    throw;
  }
}

bool Tenant::failed_to_open(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return unopenable_.contains(id);
}

bool Tenant::has_unopenable_branch() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(unopenable_, [this](const std::string& id) {
    const BranchRecord* record = catalog_.with_id(id);
    return record != nullptr && is_listed(*record);
  });
}

std::vector<std::shared_ptr<branch::Branch>> Tenant::open_branches() const {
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

void Tenant::set_pg_bindir(const std::string& bindir) {
  const std::lock_guard change(change_mutex_);
  gate_.require_open();
  TenantRecord changed = record_;
  changed.set_pg_bindir(bindir);
  kTenantFile.write(context_.disk, directory_, changed);
  redo_.move_to(bindir);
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

void Tenant::note_read(branch::Branch& branch, const branch::PageBatch& batch) {
  read_stats_.add(batch);
  branch.redo_counts().add(batch.jobs(), batch.lsn());
  const branch::ReadTimer& timer = batch.timer();
  if (std::chrono::microseconds(timer.total_us()) < options_.tuning->slow_read.load()) return;
  log::write(log::Level::kWarning, "slow read",
             {{"branch", branch.name()},
              {"pages", batch.size()},
              {"queue_us", timer.us(branch::ReadTimer::kQueue)},
              {"plan_us", timer.us(branch::ReadTimer::kPlan)},
              {"disk_us", timer.us(branch::ReadTimer::kDisk)},
              {"redo_us", timer.us(branch::ReadTimer::kRedo)}});
}

void Tenant::finish_logs() const {
  for (const auto& each : open_branches()) {
    try {
      if (gate_.is_open()) each->acceptor().finish_log_file();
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
  for (const auto& each : open_branches()) each->acceptor().drain();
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
    if (!force && each->acceptor().stays_connected()) stop_primary(each->id(), false);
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

void Tenant::stop_ingest() {
  std::unique_lock lock(mutex_);
  open_.await_openings(lock);
  const auto running = open_.all();
  lock.unlock();
  for (const auto& each : running) each->ingester().stop();
}

void Tenant::tidy() {
  remove_expired();
  std::unique_lock lock(mutex_);
  auto idle = open_.idle();
  lock.unlock();

  for (const auto& each : idle) {
    try {
      each->settle([] { return false; });
    } catch (const Error& error) {
      log::warn("{}", error.what());  // On a full disk, it is the sweep that makes room.
    }
  }
  const bool any_is_idle = !idle.empty();
  if (any_is_idle) save_stats(*this);
  idle.clear();
  lock.lock();
  if (any_is_idle) open_.close_idle();
  if (!is_shut_down_ && !catalog_in_doubt_) open_.sweep(catalog_);
  lock.unlock();
  for (const auto& each : open_branches()) each->store().load_hot_indexes();
  if (!open_branches().empty()) redo_.notice_upgrade();
  redo_.stop_if_idle(options_.tuning->idle_after.load());
  count_quota();
}

Catalog::Retained Tenant::advance_horizons(const std::map<std::string, branch::Horizon>& horizons) {
  const io::Reserve room;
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
