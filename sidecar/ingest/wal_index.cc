#include "sidecar/ingest/wal_index.h"

#include <algorithm>

#include "sidecar/ingest/schema.h"
#include "sidecar/wal/xid.h"

namespace varve::ingest {
namespace {

// So many are remembered, to tell whoever asks for one that it is too old.
constexpr ptrdiff_t kLostRestorePoints = 1000;
// To read through a shorter one is as quick as to begin again after it.
constexpr uint64_t kShortestLullBytes = 4 << 20;

// Of the entries in `gap`, but for its last LSN, keeps only the newest few.
void prune_entries(std::vector<WalIndexEntry>& entries, store::LsnRange gap, ptrdiff_t kept) {
  const auto first = std::ranges::lower_bound(entries, gap.first, {}, &WalIndexEntry::lsn);
  const auto end = std::ranges::lower_bound(entries, gap.last, {}, &WalIndexEntry::lsn);
  if (end - first > kept) entries.erase(first, end - kept);
}

// Followed by the name.
struct Stored {
  Lsn lsn;
  int64_t time_us;
  uint32_t newest_xid;
  uint32_t name_size;
};

}  // namespace

std::string WalIndexEntry::encode() const {
  const Stored stored{lsn, to_us(time), newest_xid, static_cast<uint32_t>(name.size())};
  return std::string(bytes_of(stored)) + name;
}

void WalIndex::load(store::Lookup lookup) {
  for (const store::Version& version : lookup.read_one({kWalIndexKey, {Lsn{}, Lsn::max()}})) {
    for (ByteReader reader(version.value, "a list of WAL index entries"); !reader.done();) {
      const auto stored = reader.read<Stored>();
      add({stored.lsn, time_from_us(stored.time_us), stored.newest_xid,
           std::string(reader.take(stored.name_size))});
    }
  }
}

void WalIndex::add(const WalIndexEntry& entry) {
  const std::lock_guard lock(mutex_);
  if (entry.name == WalIndexEntry::kForcedCommit) {
    const uint32_t xid = entry.newest_xid;
    forced_commits_.push_back({xid, before_transaction_locked(xid), entry.lsn, entry.time});
  } else {
    (entry.name.empty() ? clock_ : restore_points_).push_back(entry);
  }
}

void WalIndex::prune(store::LsnRange gap) {
  const std::lock_guard lock(mutex_);
  prune_entries(clock_, gap, 1);
  prune_entries(restore_points_, gap, kLostRestorePoints);
  std::erase_if(forced_commits_, [&](const ForcedCommit& each) {
    return gap.first <= each.start && each.end <= gap.last;
  });
}

std::string WalIndex::encode(Lsn lsn) const {
  std::vector<WalIndexEntry> entries;
  {
    const std::lock_guard lock(mutex_);
    // A reading stands before its record, and the others after theirs.
    std::ranges::copy_if(clock_, std::back_inserter(entries),
                         [&](const WalIndexEntry& each) { return each.lsn < lsn; });
    std::ranges::copy(restore_points_, std::back_inserter(entries));
    for (const ForcedCommit& each : forced_commits_)
      entries.push_back({each.end, each.time, each.xid, std::string(WalIndexEntry::kForcedCommit)});
  }
  std::ranges::stable_sort(entries, {}, &WalIndexEntry::lsn);
  std::string value;
  for (const WalIndexEntry& each : entries) {
    if (each.lsn <= lsn) value += each.encode();
  }
  return value;
}

std::optional<WalIndexEntry> WalIndex::restore_point(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(restore_points_.rbegin(), restore_points_.rend(),
                                  [&](const WalIndexEntry& each) { return each.name == name; });
  return found == restore_points_.rend() ? std::nullopt : std::optional(*found);
}

WalIndex::Bracket WalIndex::around(Time time) const {
  const std::lock_guard lock(mutex_);
  const auto after = std::ranges::upper_bound(clock_, time, {}, &WalIndexEntry::time);
  Bracket both;
  if (after != clock_.begin()) both.before = after[-1];
  if (after != clock_.end()) both.after = *after;
  return both;
}

std::optional<WalIndexEntry> WalIndex::before(Lsn lsn) const {
  const std::lock_guard lock(mutex_);
  const auto after = std::ranges::lower_bound(clock_, lsn, {}, &WalIndexEntry::lsn);
  return after == clock_.begin() ? std::nullopt : std::optional(after[-1]);
}

std::optional<store::LsnRange> WalIndex::next_lull(Lsn lsn) const {
  const std::lock_guard lock(mutex_);
  auto first = std::ranges::upper_bound(clock_, lsn, {}, &WalIndexEntry::lsn);
  if (first != clock_.begin()) --first;
  const auto found = std::adjacent_find(first, clock_.end(), [](const auto& one, const auto& next) {
    return next.lsn - one.lsn >= kClockIntervalBytes + kShortestLullBytes;
  });
  if (found == clock_.end()) return std::nullopt;
  return store::LsnRange{found->lsn + kClockIntervalBytes, found[1].lsn};
}

std::vector<WalIndex::ForcedCommit> WalIndex::forced_commits_after(Lsn lsn) const {
  const std::lock_guard lock(mutex_);
  return {std::ranges::upper_bound(forced_commits_, lsn, {}, &ForcedCommit::end),
          forced_commits_.end()};
}

Lsn WalIndex::before_transaction(uint32_t xid) const {
  const std::lock_guard lock(mutex_);
  return before_transaction_locked(xid);
}

Lsn WalIndex::before_transaction_locked(uint32_t xid) const {
  const auto found = std::find_if(clock_.rbegin(), clock_.rend(), [&](const WalIndexEntry& each) {
    return wal::xid_precedes(each.newest_xid, xid);
  });
  return found == clock_.rend() ? Lsn{} : found->lsn;
}

}  // namespace varve::ingest
