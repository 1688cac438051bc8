#include "sidecar/maintenance/compaction.h"

#include "sidecar/ingest/schema.h"
#include "sidecar/io/background.h"
#include "sidecar/io/threads.h"
#include "sidecar/maintenance/failures.h"
#include "sidecar/store/compaction.h"

namespace varve::maintenance {
namespace {

using branch::RedoCounts;

// So one scan earns no images, and they cost less than the redo that has already been done.
constexpr uint32_t kRedosForImages = 2 * RedoCounts::kRangePages;
constexpr uint32_t kRedosForImagesOnRequest = RedoCounts::kRangePages / 2;
// Less would make many small layers.
constexpr uint64_t kRedosForALayer = 8 * uint64_t{kRedosForImages};
// More would hold other work up.
constexpr size_t kMostRangesAtOnce = 256;
// A bulk load has the disk and the cores to itself, short of the backlog that would slow it.
constexpr size_t kMostBacklogInBurst = 3 * store::kMergeWidth;

std::vector<store::Key> keys_without_images(branch::Branch& branch,
                                            std::span<const RedoCounts::Range> ranges, Lsn lsn) {
  std::vector<store::Key> keys;
  for (const RedoCounts::Range& range : ranges) {
    PageKey page = range.first;
    if (!branch.relations().exists(page.file, lsn)) continue;
    const uint64_t end = std::min<uint64_t>(branch.reader().size(page.file, lsn),
                                            uint64_t{page.block} + RedoCounts::kRangePages);
    store::Lookup lookup = branch.store().lookup();
    for (; page.block < end; ++page.block) {
      const store::Stretch own{ingest::page_key(page), {branch.start() + 1, lsn}};
      const store::Cost cost = lookup.cost(lookup.plan(own));
      if (cost.layers > 0 && !cost.is_one_image) keys.push_back(own.key);
    }
    io::Background::offer_core();
  }
  std::ranges::sort(keys);
  return keys;
}

bool merge_once(branch::Branch& branch, const std::stop_token& stop) {
  const auto is_image = [](const store::Key& key, const store::Version& version) {
    return ingest::page_of(key) ? kind_of(version.value) == ValueKind::kImage : version.base;
  };
  return store::compact_once(
      branch.store(),
      {std::bind_front(&branch::ImageBuilder::try_images, &branch.image_builder()), is_image},
      stop);
}

bool is_merge_due(branch::Branch& branch) { return branch.store().backlog() >= store::kMergeWidth; }

void flush_and_merge(branch::Branch& branch, const Cancelled& cancelled,
                     const std::stop_token& stop) {
  branch.ingester().flush_now(cancelled);
  // Counted first, since a busy writer adds more.
  for (size_t left = branch.store().backlog(); left > 0 && !cancelled() && merge_once(branch, stop);
       --left) {
  }
}

// Neither reads nor work that is put off may use up the room that writes will need.
bool has_room_to_spare(const tenant::Tenant& tenant, uint64_t bytes) {
  const branch::Quota& quota = tenant.quota();
  std::error_code unknown;
  const fs::space_info disk = fs::space(tenant.directory(), unknown);
  return (quota.limit_bytes() == 0 || quota.used_bytes() + bytes <= quota.limit_bytes() / 2) &&
         disk.available >= bytes + disk.capacity / 10;
}

// Gives images to the ranges' pages, and returns false if it gave none.
bool materialize(tenant::Tenant& tenant, branch::Branch& branch,
                 std::span<const RedoCounts::Range> ranges, const Cancelled& cancelled,
                 const std::stop_token& stop) {
  if (ranges.empty() || !branch.ingester().problem().empty() ||
      !has_room_to_spare(tenant, ranges.size() * RedoCounts::kRangePages * kPageSize))
    return false;
  // Their records must not be merged with later ones, into a layer that reads would come to first.
  const Lsn newest = std::ranges::max(ranges, {}, &RedoCounts::Range::newest_record).newest_record;
  store::Store& store = branch.store();
  const auto is_unmerged = [&](const auto& layer) {
    return layer->bounds().kind == store::LayerKind::kFlushed &&
           layer->bounds().lsns.first <= newest;
  };
  if (newest > store.flushed_lsn() || std::ranges::any_of(store.layers(), is_unmerged))
    flush_and_merge(branch, cancelled, stop);
  const Lsn lsn = store.flushed_lsn();
  if (lsn < store.collected_lsn()) return false;  // The state there may be gone.
  store::add_images(store, keys_without_images(branch, ranges, lsn), lsn,
                    std::bind_front(&branch::ImageBuilder::try_images, &branch.image_builder()),
                    stop);
  return true;
}

bool compact_branch(tenant::Tenant& tenant, branch::Branch& branch, const std::stop_token& stop) {
  const bool is_in_burst = branch.burst().is_on(branch.head(), branch::Burst::Clock::now());
  if (is_in_burst && branch.store().backlog() < kMostBacklogInBurst &&
      has_room_to_spare(tenant, branch::Burst::kMostBytes))
    return false;
  if (is_merge_due(branch)) return merge_once(branch, stop);
  if (branch.log().seal_one()) return true;
  branch.burst().note_caught_up();
  return materialize(
      tenant, branch,
      branch.redo_counts().take(kRedosForImages, kRedosForALayer, kMostRangesAtOnce),
      [&] { return stop.stop_requested(); }, stop);
}

}  // namespace

bool compact_some(tenant::Tenant& tenant, const std::stop_token& stop) {
  const std::lock_guard lock(tenant.maintenance_mutex());
  const io::Background background;
  bool worked = false;
  Failures failures;
  for (const auto& open : tenant.open_branches()) {
    failures.guard([&] { worked |= store::summarize(open->store(), stop); });
    failures.guard([&] { worked |= compact_branch(tenant, *open, stop); });
  }
  failures.finish();
  return worked;
}

void keep_up_compaction(tenant::Tenant& tenant, const std::stop_token& stop) {
  Failures left_for_compact_some;
  for (const auto& open : tenant.open_branches()) {
    left_for_compact_some.guard([&] {
      // Counted first, since a busy writer adds more.
      for (size_t left = open->store().backlog() / store::kMergeWidth;
           left > 0 && is_merge_due(*open); --left) {
        merge_once(*open, stop);
      }
      store::summarize(open->store(), stop);
    });
  }
}

void compact_fully(tenant::Tenant& tenant, branch::Branch& branch, const Cancelled& cancelled) {
  const std::lock_guard lock(tenant.maintenance_mutex());
  const io::Background background;
  flush_and_merge(branch, cancelled, {});
  branch.acceptor().finish_log_file();
  while (!cancelled() && branch.log().seal_one()) {
  }
  const auto hot = branch.redo_counts().take(kRedosForImagesOnRequest, 1, RedoCounts::kMostRanges);
  for (size_t first = 0; first < hot.size() && !cancelled(); first += kMostRangesAtOnce) {
    const size_t count = std::min(kMostRangesAtOnce, hot.size() - first);
    materialize(tenant, branch, std::span(hot).subspan(first, count), cancelled, {});
  }
  store::summarize(branch.store(), {});
  io::give_back_memory();
}

}  // namespace varve::maintenance
