#include "sidecar/branch/branch.h"

namespace varve::branch {

namespace {

// Under a small disk_limit, a flush must not need much room at once.
uint64_t largest_open_layer(const io::Disk& disk) {
  return disk.file_bytes() < io::Disk::kUsualFileBytes ? 2 * disk.file_bytes() : UINT64_MAX;
}

wal::Log::Replicate replication_of(remote::Mirror* mirror, const io::Path& log) {
  if (mirror == nullptr || !mirror->is_in_group()) return nullptr;
  return [mirror, log](const wal::Span& span) { return mirror->folder().journal_wal(log, span); };
}

}  // namespace

RedoLimit redo_limit_of(const BranchRecord& record, uint32_t pg_major, const redo::Pool& redo) {
  const std::optional<uint32_t> own = redo.minor();
  for (const auto& minor : record.minors()) {
    if (own && minor.number() > *own)
      return {Lsn{minor.from_lsn()}, pg_major, record.minors().rbegin()->number(), *own};
  }
  return {};
}

void Branch::create(io::Disk& disk, const io::Path& directory, wal::Head fork,
                    const PrimaryRecord& primary) {
  disk.make_directory_durably(directory);
  disk.make_directory(directory / kSkeletonsFolder);
  wal::Log::create(disk, directory / kWalFolder, fork);
  store::Store::create(disk, directory, fork.end);
  kPrimaryFile.write(disk, directory, primary);
}

Branch::Branch(const BranchContext& context, const io::Path& directory, const BranchRecord& record,
               std::shared_ptr<Branch> base)
    : id_(record.id()),
      tenant_(context.tenant),
      cluster_(context.cluster),
      start_{record.start_lsn()},
      base_(std::move(base)),
      mirror_(context.mirror),
      redo_(context.redo),
      record_(record),
      log_(context.disk, directory / kWalFolder,
           replication_of(context.mirror, directory / kWalFolder)),
      first_head_(checked_head(directory)),
      store_(context.disk, directory, context.codec, {base_ ? &base_->store_ : nullptr, start_}),
      router_(store_, relations_, wal_index_, cluster_),
      reader_(store_, relations_, context.redo, [this] { return redo_limit(); }),
      image_builder_(store_, relations_, wal_index_, reader_),
      ingester_(
          log_, store_, router_,
          {name(), cluster_.wal,
           std::min(context.open_layer_bytes, largest_open_layer(context.disk)),
           std::bind_front(&ImageBuilder::try_images, &image_builder_),
           [this] { return mirror_ != nullptr && !mirror_->tier().bucket.problem().empty(); }}),
      acceptor_(context.disk, directory, log_, ingester_,
                {[this] { return name(); }, cluster_.wal, context.gate, context.quota,
                 context.take_overs()}),
      skeletons_(context.disk, directory / kSkeletonsFolder) {}

// Damage to a log's last frame looks like a torn write, unless the bucket has that frame.
Lsn Branch::checked_head(const io::Path& directory) const {
  const auto uploaded = mirror_ != nullptr ? mirror_->uploaded(branch_path(id_)) : std::nullopt;
  if (!uploaded || head() >= *uploaded) return head();
  throw Error(Code::kDamaged, "\"{}\" has lost WAL: it ends at {}, and the bucket's at {}",
              (directory / kWalFolder).native(), head(), *uploaded)
      .with_hint("\"varve tenant load --take-over\" on a new sidecar has what was uploaded.");
}

std::vector<std::string> Branch::guests() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> ids;
  for (const auto& guest : record_.guests()) ids.push_back(guest.token_id());
  return ids;
}

uint32_t Branch::newest_minor() const {
  const std::lock_guard lock(mutex_);
  return record_.minors().empty() ? 0 : record_.minors().rbegin()->number();
}

RedoLimit Branch::redo_limit() const {
  const std::lock_guard lock(mutex_);
  return redo_limit_of(record_, cluster_.pg_major, redo_);
}

void Branch::update(const BranchRecord& record) {
  const std::lock_guard lock(mutex_);
  record_ = record;
}

std::string Branch::name() const {
  const std::lock_guard lock(mutex_);
  return fmt::format("{}/{}", tenant_, record_.name().empty() ? "(deleted)" : record_.name());
}

Horizon Branch::horizon() const {
  const std::lock_guard lock(mutex_);
  if (record_.name().empty()) throw Error(Code::kNotFound, "the branch has been deleted");
  return {Lsn{record_.horizon_lsn()}, time_from_us(record_.horizon_us()), record_.horizon_xid()};
}

Error Branch::outside_window(std::string_view point, bool is_early) const {
  const Horizon earliest = horizon();
  return {Code::kOutOfRange,
          "{} is {} the history of {}, whose window runs from {} ({}) to {} (now, {})",
          point,
          is_early ? "before" : "after",
          name(),
          earliest.lsn,
          format_time(earliest.time),
          head(),
          format_time(now())};
}

Lsn Branch::read_at(Lsn lsn, bool or_later, const Cancelled& cancelled,
                    const std::function<void(Lsn)>& body) {
  if (lsn > head()) throw outside_window(fmt::format("LSN {}", lsn), false);
  for (;;) {
    const Lsn least = lsn == Lsn{} ? head() : lsn;
    ingester_.wait_for(least, cancelled);
    const Lsn at = or_later ? ingester_.ingested() : least;
    // GC moves the horizon before it removes anything.
    const auto is_kept = [&] { return at >= horizon().lsn; };
    try {
      if (is_kept()) body(at);
    } catch (const Error&) {
      if (is_kept()) throw;
    }
    if (is_kept()) return at;
    if (!or_later && lsn != Lsn{}) throw outside_window(fmt::format("LSN {}", lsn), true);
    ingester_.wait_for(horizon().lsn, cancelled);
  }
}

std::optional<PageBatch> Branch::plan_now(std::span<const PageKey> keys, Lsn lsn,
                                          bool or_later) const {
  const Lsn ingested = ingester_.ingested();
  if (ingested < lsn) return std::nullopt;
  const Lsn at = or_later ? ingested : lsn;
  if (at < horizon().lsn) return std::nullopt;
  // The plan keeps its layers, so it is enough that GC had not passed `at` when it was made.
  PageBatch batch = reader_.plan(keys, at, PastEnd::kZeros);
  if (at < horizon().lsn) return std::nullopt;
  return batch;
}

wal::Parameters Branch::parameters_at(Lsn lsn, const Cancelled& cancelled) {
  ingest::RouterState state;
  read_at(lsn, false, cancelled, [&](Lsn at) { state = ingest::read_state(store_.lookup(), at); });
  return state.parameters;
}

void Branch::prune(std::span<const store::LsnRange> retained) {
  for (store::LsnRange gap : store::gaps_before(retained)) {
    // Compaction and GC still make images from there on.
    gap.last = std::min(gap.last, store_.collected_lsn());
    relations_.prune(gap);
    wal_index_.prune(gap);
  }
}

void Branch::settle(const Cancelled& cancelled) {
  if (ingester_.problem().empty()) ingester_.flush_now(cancelled);
  acceptor_.finish_log_file();  // The last is never evicted, nor checked to its end.
}

Lsn Branch::wal_start() const {
  const Lsn stored = base_ ? base_->wal_start() : log_.start();
  const std::lock_guard lock(mutex_);
  return std::max(stored, Lsn{record_.wal_floor_lsn()});
}

std::optional<Lsn> Branch::unuploaded_from() const {
  if (mirror_ == nullptr) return std::nullopt;
  return mirror_->uploaded(branch_path(id_)).value_or(first_head_);
}

bool Branch::awaits_first_upload() const {
  return mirror_ != nullptr && !mirror_->uploaded(branch_path(id_));
}

bool Branch::read_wal(Lsn from, Lsn to,
                      const std::function<bool(const wal::Span&)>& visitor) const {
  if (!base_ || from >= start_) return log_.read(from, to, visitor);
  return base_->read_wal(from, std::min(to, start_), visitor) && log_.read(start_, to, visitor);
}

Lsn Branch::boundary_before(Lsn lsn) const {
  if (base_ && lsn < start_) return base_->boundary_before(lsn);
  // An import's WAL begins with a segment, not with a record.
  return std::max(log_.boundary_before(lsn), start_);
}

Branch::FoundSkeleton Branch::newest_skeleton(Lsn lsn) const {
  for (const Branch* each = this; each != nullptr; each = each->base_.get()) {
    if (auto index = each->skeletons_.find(lsn)) {
      const std::lock_guard lock(mutex_);
      const bool inherited = each != this || index->end_lsn() <= record_.renamed_at_lsn();
      return {each, std::move(*index), inherited};
    }
    lsn = std::min(lsn, each->start_);
  }
  throw Error(Code::kDamaged, "{} has no skeleton", name());
}

}  // namespace varve::branch
