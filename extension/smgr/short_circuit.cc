#include "extension/smgr/short_circuit.h"

#include <unistd.h>

#include <bitset>

#include "common/page_value.h"
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/client/session.h"
#include "extension/pg/shared_memory.h"
#include "extension/smgr/layer_files.h"
#include "proto/convert.h"

namespace varve::smgr {

bool use_short_circuit = true;

namespace {

using cache::page_cache;

constexpr uint32_t kRangePages = proto::kMaxPagesToLocate;
// For 32 GB of pages, in at most 48 MB.
constexpr size_t kRanges = 4096;
constexpr size_t kMostLayersOfRange = 8;
constexpr uint32_t kMaxExtentBytes = 2 * kPageSize;
constexpr uint32_t kMaxAlignment = 4096;
// To locate a range costs about as much as a few fetches, so it takes this many to be worth it.
constexpr uint32_t kFetchesBeforeLocating = 32;
constexpr uint32_t kFetchesBeforeLocatingAgain = 256;
// A layer may be gone, or its extents may end in records. Each such read is wasted.
constexpr uint32_t kMostFailuresOfLayer = 4;

struct LayerFile {
  std::array<char, 400> path;
  ExtentName name;
  Lsn least;
  uint32_t alignment;
};

struct Place {
  uint32_t offset;
  uint16_t size;  // 0 if the page has none.
  uint16_t layer;
};

// Where some consecutive pages lay when `ticket` was taken. All zeros is one of no file.
struct LocatedRange {
  PageKey first;
  cache::PageCache::Ticket ticket;
  std::atomic<uint32_t> fetches;  // Since then, of any range that has this slot.
  std::array<std::atomic<uint32_t>, kMostLayersOfRange> failures;
  std::array<LayerFile, kMostLayersOfRange> layers;
  std::array<Place, kRangePages> places;
};

struct ShortCircuit {
  std::array<LWLockPadded, 64> locks;
  std::atomic<bool> is_allowed = false;
};

pg::Shared<ShortCircuit> short_circuit;
pg::SharedRegion located_ranges;

// A file's ranges take neighbouring slots, so they never push each other out.
size_t slot_of(const PageKey& key) {
  return (cache::hash_of({key.file}) + key.block / kRangePages) % kRanges;
}

LocatedRange& range_in(size_t slot) {
  return reinterpret_cast<LocatedRange*>(located_ranges.data())[slot];
}

LWLockPadded& lock_of(size_t slot) {
  return short_circuit->locks[slot % short_circuit->locks.size()];
}

bool read_extent(const LayerFile& layer, Place place, char* page) {
  alignas(kMaxAlignment) static std::array<char, kMaxExtentBytes + 2 * kMaxAlignment> bytes;
  const int file = open_layer_file(layer.path.data(), layer.alignment != 0);
  const uint32_t unit = std::max(layer.alignment, 1U);
  const uint32_t lead = place.offset % unit;
  if (file < 0 || ::pread(file, bytes.data(), round_up(lead + place.size, unit),
                          place.offset - lead) < lead + place.size)
    return false;
  // GetPage will meet any damage too, and report it.
  return restore_stored_image(layer.name, {&bytes[lead], place.size}, page, layer.least);
}

// As with a fetch, the minimum LSN is read after the pages were seen not to be held.
void locate(const PageKey& first, uint32_t count, client::WaitPolicy& policy) {
  const cache::PageCache::Ticket ticket = page_cache().ticket();
  std::bitset<kRangePages> is_released;
  for (uint32_t i = 0; i < count; ++i)
    is_released[i] = !page_cache().is_held({first.file, first.block + i});
  client::Locations found;
  try {
    found = client::sidecar().locate_pages(first, count, cache::read_lsn(), policy);
  } catch (const Error& error) {
    if (error.code() == Code::kTimedOut || error.code() == Code::kCancelled) throw;
  }
  found.layers.resize(
      found.alignment > kMaxAlignment ? 0 : std::min(found.layers.size(), kMostLayersOfRange));

  const size_t slot = slot_of(first);
  const pg::LockGuard lock(lock_of(slot), LW_EXCLUSIVE);
  LocatedRange& range = range_in(slot);
  range.first = first;
  range.ticket = ticket;
  range.places = {};
  for (size_t i = 0; i < found.layers.size(); ++i) {
    LayerFile& layer =
        range.layers[i] = {{}, found.layers[i].name, found.layers[i].least, found.alignment};
    const bool fits = strlcpy(layer.path.data(), found.layers[i].path.c_str(), layer.path.size()) <
                      layer.path.size();
    range.failures[i] = fits ? 0 : kMostFailuresOfLayer;
  }
  for (const auto& [block, layer, offset, size] : found.pages) {
    if (const uint32_t i = block - first.block;
        i < count && is_released[i] && layer < found.layers.size() && size <= kMaxExtentBytes)
      range.places[i] = {offset, static_cast<uint16_t>(size), static_cast<uint16_t>(layer)};
  }
}

}  // namespace

void reset_short_circuit() {
  short_circuit.reset();
  pg::name_locks(short_circuit->locks, "VarveLocations");
  located_ranges.reset(kRanges * sizeof(LocatedRange));
}

void allow_short_circuit(bool is_allowed) { short_circuit->is_allowed = is_allowed; }

bool read_from_layer(const PageKey& key, char* page, uint32_t blocks, client::WaitPolicy& policy) {
  if (!use_short_circuit || !client::use_shared_memory || !short_circuit->is_allowed ||
      client::mode() != client::Mode::kAttached || RecoveryInProgress())
    return false;
  const PageKey first{key.file, key.block - key.block % kRangePages};
  const size_t slot = slot_of(key);
  LocatedRange& range = range_in(slot);
  Place place{};
  LayerFile layer;
  uint32_t patience = kFetchesBeforeLocatingAgain;
  {
    const pg::LockGuard lock(lock_of(slot), LW_SHARED);
    if (range.first == PageKey{} ||
        !page_cache().is_unchanged(range.first.file.relation, range.ticket)) {
      patience = kFetchesBeforeLocating;
    } else if (range.first == first && page_cache().is_unchanged(key, range.ticket)) {
      place = range.places[key.block - first.block];
      layer = range.layers[place.layer];
    }
  }
  if (place.size != 0 && range.failures[place.layer] < kMostFailuresOfLayer) {
    layer.name.block = key.block;
    if (read_extent(layer, place, page)) return true;
    close_layer_file(layer.path.data());
    ++range.failures[place.layer];
  }
  if (++range.fetches >= patience && range.fetches.exchange(0) >= patience)
    locate(first, std::min(kRangePages, blocks - first.block), policy);
  return false;
}

}  // namespace varve::smgr
