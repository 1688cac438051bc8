#include "sidecar/remote/mirror.h"

#include "sidecar/io/container.h"
#include "sidecar/io/logging.h"
#include "sidecar/remote/restoration.h"
#include "sidecar/remote/stub.h"

namespace varve::remote {
namespace {

using namespace std::chrono_literals;

constexpr io::Format kLeaseFormat{"VARVELSE", 1, "lease"};
constexpr const char* kLeaseFile = "remote.lease";
constexpr Clock::duration kRoundRetryInterval = 1s;
constexpr Clock::duration kLongestAwait = 3s;
constexpr auto kSweepInterval = 1h;
// More would hold up the next round's WAL.
constexpr size_t kDeletionsPerRound = 256;
// A new branch is published only with all of these, so they do not queue behind indexed files.
constexpr uint64_t kQuickBulkBytes = 16 << 20;

LeaseRecord saved_lease(io::Disk& disk, const io::Path& directory) {
  if (!disk.has(directory / kLeaseFile)) return {};
  return io::read_document<LeaseRecord>(disk, directory / kLeaseFile, kLeaseFormat);
}

}  // namespace

Mirror::Mirror(Tier& tier, const std::string& tenant, io::Path directory, const LeaseRecord& saved)
    : tier_(tier),
      objects_(std::make_shared<Objects>(tenant)),
      directory_(std::move(directory)),
      lease_(tier.bucket, tier.options.keys, tenant, tier.options.holder, saved,
             [this](const LeaseRecord& record) {
               io::replace_document(tier_.local, directory_ / kLeaseFile, kLeaseFormat,
                                    record.SerializeAsString());
               note_lease(record);
             }),
      status_{lease_.root().generation(), Clock::now()} {
  for (const auto& [branch, lsn] : lease_.root().uploaded_lsns()) uploaded_[branch] = Lsn{lsn};
  note_lease(saved);
}

void Mirror::note_lease(const LeaseRecord& record) {
  take_overs_ = record.root().take_overs();
  may_be_unloaded_ = record.is_unloading() || record.root().state() == Root::UNLOADED;
  is_a_groups_ = record.root().has_term();
}

bool Mirror::is_in_charge() const {
  const Journal* journal = folder_->journal();
  return !may_be_unloaded_ && (journal != nullptr ? journal->is_current() : !is_a_groups_);
}

std::shared_ptr<Mirror> Mirror::open(Tier& tier, const std::string& tenant,
                                     const io::Path& directory, RoleFinder role_of) {
  LeaseRecord saved = saved_lease(tier.local, directory);
  // Under another name, or with no lease, it is a new tenant to the bucket.
  if (saved.root().tenant() != tenant) {
    if (has_stubs(tier.local, directory)) {
      throw Error(Code::kRefused,
                  "\"{}\" has evicted files, but is not the folder that evicted them",
                  directory.native());
    }
    saved.Clear();
  }
  const bool is_outrun = saved.is_outrun();
  auto mirror = std::make_shared<Mirror>(tier, tenant, directory, saved);
  mirror->folder_ =
      Folder::open_at(tier, mirror->objects_, directory, role_of, mirror->lease_.root());
  // So that new WAL need not wait for the large files that the last run left.
  if (const Root& root = mirror->lease_.root(); !root.files().empty() && !is_outrun)
    mirror->base_ = mirror->folder_->snapshot_of(root);
  return mirror;
}

std::shared_ptr<Mirror> Mirror::create(Tier& tier, const std::string& tenant,
                                       const io::Path& directory, RoleFinder role_of) {
  auto mirror = open(tier, tenant, directory, role_of);
  mirror->run([&] { mirror->confirm(); });
  return mirror;
}

std::shared_ptr<Mirror> Mirror::load(Tier& tier, const std::string& tenant,
                                     const io::Path& directory, RoleFinder role_of,
                                     const LoadOptions& options) {
  Mirror taker(tier, tenant, directory, {});
  taker.lease_.take(options);
  restore(tier, taker.lease_.root(), directory, role_of, options.prefetched);
  auto mirror = open(tier, tenant, directory, role_of);
  // Not sync(), which would wait until all is encrypted.
  mirror->run([&] { mirror->run_round(no_heads, {.is_complete = true}); });
  return mirror;
}

std::shared_ptr<Mirror> Mirror::take(Tier& tier, const std::string& tenant,
                                     const io::Path& directory, RoleFinder role_of,
                                     const LoadOptions& options, bool is_empty) {
  Mirror taker(tier, tenant, directory, saved_lease(tier.local, directory));
  taker.lease_.take(options);
  if (is_empty) restore(tier, taker.lease_.root(), directory, role_of, options.prefetched);
  return open(tier, tenant, directory, role_of);
}

Root Mirror::saved_root(io::Disk& disk, const io::Path& directory) {
  return saved_lease(disk, directory).root();
}

void Mirror::begin_term(std::shared_ptr<Journal> journal) {
  folder_->set_journal(std::move(journal));
  run([this] { run_round(no_heads, {.is_complete = true, .deletes = false}); });
}

void Mirror::do_without(io::Disk& disk, const io::Path& directory) {
  if (!disk.has(directory / kLeaseFile)) return;
  if (has_stubs(disk, directory)) {
    throw Error(Code::kRefused, "some files of \"{}\" are only in its bucket", directory.native())
        .with_hint("Start the sidecar with that bucket's remote.url.");
  }
  LeaseRecord lease = saved_lease(disk, directory);
  if (lease.root().has_term()) {
    throw Error(Code::kRefused, "the tenant in \"{}\" is a group's, and may have gone on there",
                directory.native())
        .with_hint("Start the sidecar with that group's remote.url.");
  }
  if (lease.is_outrun()) return;
  lease.set_is_outrun(true);
  io::replace_document(disk, directory / kLeaseFile, kLeaseFormat, lease.SerializeAsString());
}

void Mirror::check_key(Tier& tier, const io::Path& directory) {
  std::string key_id;
  try {
    key_id = saved_lease(tier.local, directory).key_id();
  } catch (const Error&) {
    // Whoever uses the tenant is told.
  }
  tier.options.keys.require(key_id, fmt::format("tenant \"{}\"", directory.filename().native()));
}

MirrorStatus Mirror::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

std::optional<Lsn> Mirror::uploaded(const std::string& branch) const {
  const std::lock_guard lock(mutex_);
  const auto found = uploaded_.find(branch);
  return found == uploaded_.end() ? std::nullopt : std::optional(found->second);
}

Root Mirror::last_root() {
  const std::lock_guard round(round_mutex_);
  return base_ ? lease_.root() : Root();
}

Snapshot Mirror::published() {
  const std::lock_guard round(round_mutex_);
  return base_.value_or(Snapshot());
}

void Mirror::await_round() {
  const auto start = Clock::now();
  const auto deadline = start + kLongestAwait;
  std::unique_lock lock(mutex_);
  while (status_.current_at < start && status_.problem.empty() && Clock::now() < deadline) {
    is_awaited_ = true;
    tier_.wants_round = true;
    round_ended_.wait_until(lock, deadline);
  }
}

void Mirror::ask_for_round() {
  const std::lock_guard lock(mutex_);
  is_awaited_ = true;
  tier_.wants_round = true;
}

bool Mirror::has_news() const {
  const std::lock_guard lock(mutex_);
  return folder_->changes() != published_changes_;
}

bool Mirror::is_due(bool in_use) {
  folder_->expect_roots();
  const bool is_wanted = folder_->take_hurry();
  const std::lock_guard lock(mutex_);
  if ((std::exchange(is_awaited_, false) || is_wanted) && status_.problem.empty()) return true;
  return Clock::now() >= due_at_ && (in_use || folder_->changes() != published_changes_ ||
                                     objects_->has_garbage() || !status_.problem.empty());
}

void Mirror::run(const std::function<void()>& work) {
  const std::lock_guard round(round_mutex_);
  const auto start = Clock::now();
  const auto note = [&](std::string problem, bool awaits_mending) {
    // Half, so that a round has as long again to get the WAL there.
    const auto interval = tier_.options.lag / 2;
    const std::lock_guard lock(mutex_);
    due_at_ = problem.empty() && base_ ? start + interval
                                       : Clock::now() + std::min(interval, kRoundRetryInterval);
    status_.generation = lease_.root().generation();
    status_.awaits_mending = awaits_mending;
    status_.problem = std::move(problem);
    round_ended_.notify_all();
  };
  try {
    work();
  } catch (const std::exception& error) {
    // We can no longer count on our objects, so evict nothing until we have made sure again.
    if (tier_.bucket.problem().empty()) objects_->set_generation(0);
    const auto* ours = dynamic_cast<const Error*>(&error);
    note(error.what(), ours != nullptr && ours->code() == Code::kDamaged);
    throw;
  }
  note(damage_, false);
}

void Mirror::confirm() {
  folder_->require_open();
  lease_.confirm();
  if (lease_.root().state() == Root::DELETED)
    throw Error(Code::kSuperseded, "tenant \"{}\" has been deleted", lease_.root().tenant());
  objects_->set_generation(lease_.root().generation());
}

bool Mirror::is_ours() {
  const std::lock_guard round(round_mutex_);
  try {
    if (lease_.root().generation() != 0) confirm();
  } catch (const Error& error) {
    if (!tier_.bucket.problem().empty()) throw;
    return false;
  }
  return lease_.root().generation() != 0;
}

void Mirror::publish(const HeadFinder& heads) {
  run([&] { run_round(heads, {}); });
  folder_->encrypt_soon();
  // Afterwards, so that a listing that fails holds nothing up.
  try {
    if (Clock::now() >= sweep_at_.load()) find_orphans();
  } catch (const Error& error) {
    log::warn("could not look for unused objects: {}", error.what());
  }
}

// The next round deletes them.
void Mirror::find_orphans() {
  sweep_at_ = Clock::now() + kSweepInterval;
  const std::vector<std::string> keys = tier_.bucket.list(objects_->folder());
  const std::lock_guard round(round_mutex_);
  if (base_) objects_->note_orphans(keys);
}

// Outside any round, so that those go on meanwhile.
void Mirror::upload_everything() {
  if (objects_->generation() == 0) run([this] { confirm(); });
  Snapshot snapshot = folder_->snapshot();
  try {
    upload(snapshot, true);
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    // A round that failed meanwhile has cast doubt on our objects. Within one, no other can.
    run([&] {
      confirm();
      upload(snapshot, true);
    });
  }
}

void Mirror::sync(const HeadFinder& heads, bool sweep) {
  upload_everything();
  const std::optional<Error> damage = folder_->encrypt_all();
  const auto round = [&] { run_round(heads, {.is_complete = true}); };
  run(round);
  if (damage) throw Error(*damage);
  if (!sweep) return;
  find_orphans();
  if (objects_->has_garbage()) run(round);
}

void Mirror::unload(const HeadFinder& heads) {
  upload_everything();
  // The last round deletes nothing, and would leave the plain objects of a conversion.
  if (tier_.options.keys.encrypts()) run([&] { run_round(heads, {.is_complete = true}); });
  run([&] {
    run_round(heads, {.is_complete = true, .state = Root::UNLOADED});
    close();
  });
}

void Mirror::remove_from_bucket() {
  close();
  const std::lock_guard round(round_mutex_);
  folder_->await_uploads();
  Root tombstone;
  tombstone.set_state(Root::DELETED);
  lease_.publish(tombstone);
  Objects all(lease_.root().tenant());
  all.set_generation(lease_.root().generation());
  all.note_orphans(tier_.bucket.list(all.folder()));
  tier_.bucket.remove(all.take_garbage(SIZE_MAX));
}

void Mirror::move_to(const io::Path& directory) {
  const std::lock_guard round(round_mutex_);
  folder_->move_to(directory);
  directory_ = directory;
}

void Mirror::run_round(const HeadFinder& find_heads, const Round& round) {
  const auto start = Clock::now();
  confirm();
  // Before the snapshot, which then has at least that much.
  const Heads heads = find_heads();
  Snapshot fresh = folder_->snapshot();
  const uint64_t changes = fresh.changes;
  for (const auto& [branch, lsn] : heads) fresh.branches.insert(branch);
  for (const auto& [branch, lsn] : lease_.root().uploaded_lsns()) fresh.branches.insert(branch);
  upload(fresh, round.is_complete);
  damage_ = fresh.damage();
  // It would never be complete, whereas a later one is once the file has been mended.
  if (pending_ && !pending_->damage().empty()) pending_.reset();
  if (pending_) queue_uploads(*pending_);  // In case a failure has emptied the queue.
  if (!advance(std::move(fresh))) return;

  const Snapshot& base = base_.value();
  const Heads uploaded = uploaded_with(base, heads);
  Journal* const journal = round.state == Root::OWNED ? folder_->journal() : nullptr;
  const JournalMark& mark = lease_.root().mark();
  const bool has_new_mark = journal == nullptr ? is_a_groups_.load()
                                               : base.mark.term() != mark.term() ||
                                                     base.mark.position() != mark.position();
  std::unique_lock lock(mutex_);
  const bool must_write = changes != published_changes_ || uploaded != uploaded_ ||
                          objects_->has_garbage() || lease_.root().state() != round.state ||
                          may_be_unloaded_ || has_new_mark;
  lock.unlock();
  if (must_write) {
    Root root;
    root.set_state(round.state);
    base.describe(root);
    for (const auto& [branch, lsn] : uploaded) (*root.mutable_uploaded_lsns())[branch] = lsn.value;
    if (journal != nullptr) {
      *root.mutable_term() = journal->term();
      *root.mutable_mark() = base.mark;
    }
    lease_.publish(std::move(root));
    base.note_published();
  }
  if (journal != nullptr) journal->note_published(base.mark);
  lock.lock();
  uploaded_ = uploaded;
  published_changes_ = base.changes;
  status_.current_at = start;
  lock.unlock();
  // An unloaded tenant's are left to the next owner, since a failure now would keep it here.
  if (must_write && round.deletes && round.state == Root::OWNED)
    tier_.bucket.remove(objects_->take_garbage(round.is_complete ? SIZE_MAX : kDeletionsPerRound));
}

void Mirror::queue_uploads(const Snapshot& snapshot) {
  for (const auto& [name, file] : snapshot.files) {
    if (file.open && file.size > kSmallFileBytes && !file.stored->is_growing)
      folder_->upload_soon(file.stored);
  }
}

void Mirror::upload(Snapshot& snapshot, bool everything) {
  queue_uploads(snapshot);
  for (auto& [name, file] : snapshot.files) {
    const Role role = file.stored->role;
    const bool is_quick =
        !can_be_evicted(role, file.size) || (role == Role::kBulk && file.size <= kQuickBulkBytes);
    try {
      if (file.open && (everything || is_urgent(role) || is_quick))
        folder_->upload(*file.open, file.size);
    } catch (const Error&) {
      // The WAL goes on being published without it.
      if (everything || is_urgent(role) || !file.stored->damage.load()) throw;
    }
    file.note_upload();
  }
}

bool Mirror::advance(Snapshot fresh) {
  for (std::optional<Snapshot>* older : {&base_, &pending_}) {
    if (*older) (*older)->extend(fresh);
  }
  if (pending_ && pending_->note_uploads()) base_ = std::exchange(pending_, std::nullopt);
  if (fresh.note_uploads()) {
    base_ = std::move(fresh);
    pending_.reset();
  } else if (!pending_) {
    pending_ = std::move(fresh);
  }
  return base_.has_value();
}

Mirror::Heads Mirror::uploaded_with(const Snapshot& snapshot, const Heads& heads) const {
  const auto& earlier = lease_.root().uploaded_lsns();
  Heads uploaded;
  for (const std::string& branch : snapshot.branches) {
    if (!snapshot.directories.contains(branch)) continue;
    if (heads.contains(branch)) {
      uploaded[branch] = heads.at(branch);
    } else if (earlier.contains(branch)) {
      uploaded[branch] = Lsn{earlier.at(branch)};
    }
  }
  return uploaded;
}

}  // namespace varve::remote
