#include "sidecar/maintenance/collection.h"

#include "common/checksum.h"
#include "common/settings.h"
#include "sidecar/io/background.h"
#include "sidecar/maintenance/compaction.h"
#include "sidecar/maintenance/failures.h"
#include "sidecar/maintenance/horizon.h"
#include "sidecar/store/compaction.h"

namespace varve::maintenance {
namespace {

using Ranges = std::vector<store::LsnRange>;

// A server can start anywhere in a range, so it needs WAL from its first skeleton's redo point, and
// Postgres reads a segment from the beginning.
Ranges wanted_wal(branch::Branch& branch, const Ranges& retained) {
  Ranges wanted{{branch.store().flushed_lsn(), Lsn::max()}};
  // The log in the bucket must have no gap.
  if (branch.awaits_first_upload()) wanted.push_back({Lsn{}, Lsn::max()});
  if (const auto from = branch.unuploaded_from()) wanted.push_back({*from, Lsn::max()});
  for (const auto& [first, last] : retained) {
    const auto skeleton = branch.skeletons().find(first);
    wanted.push_back({skeleton ? Lsn{skeleton->redo_lsn()} : Lsn{}, last});
  }
  if (const auto newest = branch.skeletons().find(Lsn::max());
      newest && newest->wanted_lsn() != 0 && retained.back().last == Lsn::max()) {
    wanted.push_back({Lsn{newest->wanted_lsn()}, Lsn::max()});
  }
  for (auto& range : wanted)
    range.first = range.first.round_down(branch.cluster().wal.segment_size);
  return wanted;
}

// Changes whenever the branch has more of its own history to lose. 0 if it has none.
uint32_t gaps_checksum(const BranchRecord& record, const Ranges& retained) {
  Ranges gaps = store::gaps_before(retained);
  if (retained.back().last != Lsn::max()) gaps.push_back({retained.back().last + 1, Lsn::max()});
  std::string bytes;
  for (const store::LsnRange& gap : gaps) {
    if (gap.last > Lsn{record.start_lsn()}) append(bytes, gap);
  }
  return crc32c(bytes);
}

// Says whether the disk had room for it.
bool try_with_room(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::kExhausted) throw;
    return false;
  }
}

// One run. It opens only the branches where it may have work.
class Collector {
 public:
  Collector(tenant::Tenant& tenant, bool thorough, const std::stop_token& stop)
      : tenant_(tenant), thorough_(thorough), stop_(stop), heads_(tenant.heads()) {
    for (const auto& branch : already_open_) opened_.insert(branch->id());
  }

  void run() {
    const tenant::Catalog before = tenant_.catalog();
    Horizons horizons;
    for (const BranchRecord& record : before.record().branches())
      failures_.guard([&] { find_horizon(record, before.retention(), horizons); });

    const tenant::Catalog::Retained retained = tenant_.advance_horizons(horizons);
    for (const BranchRecord& record : before.record().branches()) {
      store::check_stop(stop_);
      const auto ranges = retained.find(record.id());
      if (ranges != retained.end() && may_have_garbage(record, ranges->second))
        failures_.guard([&] { collect(record, ranges->second); });
    }
    if (!collected_.empty()) failures_.guard([this] { store_what_was_seen(); });
    failures_.guard([&] { screen_source_settings(before.record().source_settings()); });
    failures_.finish();
  }

 private:
  // Since GC last saw it. Empty if an earlier sidecar may have let it.
  std::optional<bool> has_grown(const BranchRecord& record) const {
    if (!record.has_collected()) return true;
    if (const auto head = heads_.find(branch_path(record.id())); head != heads_.end())
      return head->second != Lsn{record.collected().head_lsn()};
    if (record.collected().at_us() >= to_us(tenant_.opened_at())) return false;
    return std::nullopt;
  }

  void find_horizon(const BranchRecord& record, std::chrono::seconds retention, Horizons& found) {
    if (record.name().empty() || to_us(now() - retention) <= record.horizon_us()) return;
    const Time cutoff = now() - retention;
    // Any commit that GC has not seen came after it last looked.
    const bool is_known = has_grown(record) == false || to_us(cutoff) < record.collected().at_us();
    if (is_known && !opened_.contains(record.id())) {
      if (const auto horizon = horizon_of_idle(record, cutoff, found)) {
        found[record.id()] = *horizon;
        return;
      }
    }
    const auto branch = tenant_.branch_with_id(record.id());
    opened_.insert(record.id());
    // Flushed first, so that with no retention the last layer ends at or before the horizon.
    if (thorough_) try_with_room([&] { branch->ingester().flush_now(cancelled_); });
    found[record.id()] = horizon_at(*branch, now() - retention, cancelled_);
  }

  bool may_have_garbage(const BranchRecord& record, const Ranges& retained) const {
    return opened_.contains(record.id()) || has_grown(record) == true ||
           record.collected().gaps_checksum() != gaps_checksum(record, retained) ||
           (thorough_ && !record.collected().thorough());
  }

  void collect(const BranchRecord& record, const Ranges& retained) {
    const auto branch = tenant_.branch_with_id(record.id());
    BranchRecord::Collected seen;
    seen.set_at_us(to_us(now()));
    seen.set_head_lsn(branch->head().value);
    seen.set_gaps_checksum(gaps_checksum(record, retained));
    seen.set_thorough(thorough_);
    const bool is_uploaded = !branch->awaits_first_upload() &&
                             branch->unuploaded_from().value_or(Lsn::max()) >= branch->head();

    branch->prune(
        retained);  // It may have been opened since the last run, from images made before.
    // On a full disk, what can be freed at once makes room for the rest.
    if (!try_with_room([&] { finish_files(*branch, retained); })) {
      try_with_room([&] { free_space(*branch, retained); });
      finish_files(*branch, retained);
    }
    free_space(*branch, retained);
    branch->prune(retained);
    while (branch->log().seal_one()) store::check_stop(stop_);
    branch->skeletons().screen(thorough_);

    if (!record.name().empty()) seen.set_next_commit_us(next_commit_us(*branch, cancelled_));
    // Otherwise there is WAL that can go later, though nothing else changes.
    if (is_uploaded) collected_[record.id()] = seen;
  }

  // Only what is in layers can be collected, and only then can its WAL go.
  void finish_files(branch::Branch& branch, const Ranges& retained) const {
    const store::LsnRange newest = retained.back();
    if (newest.last != Lsn::max() || newest.first > branch.store().flushed_lsn())
      branch.ingester().flush_now(cancelled_);
    if (thorough_) branch.acceptor().finish_log_file();
  }

  void free_space(branch::Branch& branch, const Ranges& retained) const {
    const Ranges wanted = wanted_wal(branch, retained);
    branch.skeletons().collect(retained);
    branch.log().remove_unless([&](Lsn first, Lsn end) {
      return std::ranges::any_of(
          wanted, [&](auto range) { return first <= range.last && end > range.first; });
    });

    const branch::ImageBuilder& image_builder = branch.image_builder();
    const auto describe = [&](store::LsnRange gap) {
      return image_builder.describe_gap({std::max(gap.first, branch.start() + 1), gap.last});
    };
    store::collect(branch.store(),
                   {retained, thorough_, describe,
                    std::bind_front(&branch::ImageBuilder::write_images, &image_builder),
                    [this] { keep_up_compaction(tenant_, stop_); }},
                   stop_);
  }

  void screen_source_settings(const std::string& settings) const {
    if (without_credentials(settings) == settings) return;
    tenant_.configure([](tenant::Catalog& catalog) {
      catalog.set_source_settings(without_credentials(catalog.record().source_settings()));
    });
  }

  void store_what_was_seen() const {
    tenant_.configure([this](tenant::Catalog& catalog) {
      for (const auto& [id, seen] : collected_) {
        if (catalog.with_id(id) != nullptr) *catalog.edit(id).mutable_collected() = seen;
      }
    });
  }

  tenant::Tenant& tenant_;
  bool thorough_;
  const std::stop_token& stop_;
  Cancelled cancelled_ = [this] { return stop_.stop_requested(); };
  remote::Mirror::Heads heads_;
  // Held, so that opening others does not close them.
  std::vector<std::shared_ptr<branch::Branch>> already_open_ = tenant_.open_branches();
  std::set<std::string> opened_;
  std::map<std::string, BranchRecord::Collected> collected_;
  Failures failures_;
};

}  // namespace

void collect_garbage(tenant::Tenant& tenant, bool thorough, const std::stop_token& stop) {
  const std::lock_guard lock(tenant.maintenance_mutex());
  const io::Background background;
  Collector(tenant, thorough, stop).run();
}

}  // namespace varve::maintenance
