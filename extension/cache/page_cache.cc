#include "extension/cache/page_cache.h"

#include <fcntl.h>

#include <deque>

#include "common/checksum.h"
#include "extension/pg/guard.h"

namespace varve::cache {

int size_pages = (1 << 30) / kPageSize;

namespace {

using State = Slot::State;

// Of one partition: the largest cache, and as much again to overflow into.
constexpr size_t kMaxSlots = 2 << 20;
// Shrinking stops all writers, so do a little at a time.
constexpr uint64_t kShrinkStepBytes = 16 << 20;
// To look one page up takes about as long as to go through this many slots.
constexpr uint64_t kSlotsPerLookup = 32;

uint32_t checksum_of(const char* page) { return crc32c({page, kPageSize}); }

}  // namespace

PageCache& page_cache() {
  static auto* const cache = new PageCache();  // Never destroyed: exit callbacks may still need it.
  return *cache;
}

PageCache::Partition::Partition(PageCache& cache, size_t number, LWLockMode mode)
    : LockGuard(cache.control_->locks[number], mode),
      SlotTable(cache.table(number)),
      file_(*cache.file_),
      number_(number) {}

bool PageCache::Partition::load(const Slot& slot, char* page) const {
  if (slot.zeros) {
    std::fill_n(page, kPageSize, 0);
    return true;
  }
  try {
    file_.read(offset_of(index_of(slot)), {page, kPageSize});
  } catch (const Error&) {
    return false;  // A bad sector, or a file that was cut short.
  }
  return checksum_of(page) == slot.checksum;
}

void PageCache::Partition::store(Slot& slot, const char* page) const {
  const bool zeros = page == nullptr || all_zero({page, kPageSize});
  if (!zeros) {
    // Others may set hint bits in a buffer while it is being written.
    PGAlignedBlock still;
    std::copy_n(page, kPageSize, still.data);
    file_.write(offset_of(index_of(slot)), {still.data, kPageSize});
    slot.checksum = checksum_of(still.data);
  }
  slot.zeros = zeros;
}

void PageCache::Partition::copy(uint32_t from, uint32_t to) const {
  PGAlignedBlock page;
  file_.read(offset_of(from), page.data);
  file_.write(offset_of(to), {page.data, kPageSize});
}

SlotTable PageCache::table(size_t number) {
  const size_t first = number * kMaxSlots;
  return {control_->headers[number],
          {reinterpret_cast<Slot*>(slots_.data()) + first, kMaxSlots},
          {reinterpret_cast<uint32_t*>(buckets_.data()) + first, kMaxSlots}};
}

void PageCache::reset(const fs::path& file, uint64_t capacity_pages, bool keeps_file) {
  static_assert(kPartitions * kMaxSlots == 2 * size_t{kMaxCapacityPages});
  control_.reset();
  pg::name_locks(control_->locks, "VarveCache");
  slots_.reset(kPartitions * kMaxSlots * sizeof(Slot));
  buckets_.reset(kPartitions * kMaxSlots * sizeof(uint32_t));
  recent_misses_.reset(kMaxCapacityPages * sizeof(uint16_t));
  control_->capacity = std::max<uint64_t>(capacity_pages / kPartitions, 1);
  for (size_t number = 0; number < kPartitions; ++number) table(number).resize(control_->capacity);
  if (!keeps_file) fs::remove(file);
  file_ = std::make_unique<PlainFile>(file, O_RDWR | O_CREAT | O_NOFOLLOW);
}

void PageCache::adopt(size_t partition, std::span<const CachedPage> pages) {
  Partition table(*this, partition, LW_EXCLUSIVE);
  for (const CachedPage& page : pages) {
    if (page.index >= control_->capacity) break;
    Slot& slot = table.insert_at(page.key, page.index);
    slot.checksum = page.checksum;
    slot.zeros = page.zeros != 0;
    slot.referenced = page.referenced != 0;
  }
  table.resize(control_->capacity);
}

void PageCache::resize(uint64_t capacity_pages) {
  const uint32_t capacity = std::max<uint64_t>(capacity_pages / kPartitions, 1);
  if (control_->capacity == capacity) return;
  for (size_t number = 0; number < kPartitions; ++number) {
    Partition(*this, number, LW_EXCLUSIVE).resize(capacity);
  }
  control_->capacity = capacity;
  trim();
}

std::atomic<PageCache::Ticket>& PageCache::last_change(const PageKey& key) const {
  return control_->page_changes[hash_of(key) % control_->page_changes.size()];
}

std::atomic<PageCache::Ticket>& PageCache::last_change(const RelationId& relation) const {
  return control_->relation_changes[relation.number % control_->relation_changes.size()];
}

void PageCache::void_tickets() {
  for (auto& last : control_->relation_changes) note_change(last);
}

bool PageCache::is_unchanged(const PageKey& key, Ticket ticket) const {
  return last_change(key) <= ticket && is_unchanged(key.file.relation, ticket);
}

bool PageCache::is_held(const PageKey& key) {
  const Partition partition(*this, key, LW_SHARED);
  const Slot* slot = partition.find(key);
  return slot != nullptr && !slot->is_evictable(control_->released);
}

Admission PageCache::admit_missed(const PageKey& key) {
  if (!is_full(key)) return Admission::kEvict;
  const uint64_t hash = hash_of(key);
  const auto mark = static_cast<uint16_t>(hash >> 48);
  const std::atomic_ref last(
      reinterpret_cast<uint16_t*>(recent_misses_.data())[hash % capacity_pages()]);
  return last.exchange(mark, std::memory_order_relaxed) == mark ? Admission::kEvict
                                                                : Admission::kSpare;
}

bool PageCache::read(const PageKey& key, char* page, Ticket& ticket) {
  for (;; discard_damaged(key)) {
    const Partition partition(*this, key, LW_SHARED);
    Slot* slot = partition.find(key);
    if (slot == nullptr) {
      ticket = control_->clock;
      return false;
    }
    if (!partition.load(*slot, page)) continue;
    // One more scan must not make what a large scan left behind look as hot as the hot set.
    if (const std::atomic_ref passing(slot->passing); passing.load(std::memory_order_relaxed)) {
      passing.store(false, std::memory_order_relaxed);
    } else {
      std::atomic_ref(slot->referenced).store(true, std::memory_order_relaxed);
    }
    return true;
  }
}

void PageCache::discard_damaged(const PageKey& key) {
  Partition partition(*this, key, LW_EXCLUSIVE);
  Slot* slot = partition.find(key);
  // It may have been written again since the lock was let go.
  if (PGAlignedBlock page; slot == nullptr || partition.load(*slot, page.data)) return;
  const std::string damage = fmt::format("block {} of relation {} is damaged in the cache file",
                                         key.block, key.file.relation.number);
  if (!slot->is_evictable(control_->released)) {
    throw Error(Code::kDamaged, "{}, and the sidecar cannot rebuild it yet", damage)
        .with_hint(
            "Check the disk. No commit is lost: \"varve stop --immediate\" and a new "
            "start bring them all back.");
  }
  note_change(last_change(key));  // The reader's buffer may have held an answer to a ticket.
  partition.erase(*slot);
  pg::log(damage + ", so it is fetched again", "Check the disk.");
}

std::optional<PageCache::Ticket> PageCache::ticket_if_missing(const PageKey& key) {
  const Partition partition(*this, key, LW_SHARED);
  if (partition.find(key) != nullptr) return std::nullopt;
  return control_->clock.load();
}

void PageCache::fill(const PageKey& key, const char* page, Ticket ticket, Admission admission) {
  Partition partition(*this, key, LW_EXCLUSIVE);
  if (!is_unchanged(key, ticket) || partition.find(key) != nullptr) return;
  Slot* slot = partition.insert(key, control_->released, admission, false);
  if (slot == nullptr) return;
  try {
    partition.store(*slot, page);
  } catch (const Error&) {
    partition.erase(*slot);  // A full disk need not stop reads.
  }
}

// The change is noted first, so that a fill is either refused or swept away.
void PageCache::forget(const ForkId& file, uint32_t first_block, uint32_t end_block) {
  note_change(last_change(file.relation));
  if (end_block <= first_block) return;
  if (end_block - first_block > capacity_pages() / kSlotsPerLookup) {
    return erase_if(
        [&](const Slot& slot) { return slot.key.file == file && slot.key.block >= first_block; });
  }
  for (PageKey key{file, first_block}; key.block < end_block; ++key.block) {
    Partition partition(*this, key, LW_EXCLUSIVE);
    if (Slot* slot = partition.find(key)) partition.erase(*slot);
  }
}

void PageCache::forget(DatabaseId database) {
  void_tickets();
  erase_if([&](const Slot& slot) { return slot.key.file.relation.database == database; });
}

void PageCache::write(const PageKey& key, const char* page, bool pin, Admission admission) {
  Partition partition(*this, key, LW_EXCLUSIVE);
  note_change(last_change(key));
  Slot* slot = partition.find(key);
  if (slot == nullptr) slot = partition.insert(key, control_->released, admission, true);
  if (slot == nullptr) {
    throw Error(Code::kExhausted, "too many pages are held for running transactions")
        .with_hint("End the oldest transaction, or write less in one.");
  }
  try {
    partition.store(*slot, page);
  } catch (const Error&) {
    // The buffer stays dirty, and will be written again.
    if (slot->is_evictable(control_->released)) partition.erase(*slot);
    throw;
  }
  slot->state = pin ? State::kPinned : State::kHeld;
  slot->stamp = control_->generation;
  pg::raise_to(control_->last_written, slot->stamp);
}

void PageCache::release_each(uint64_t generation, const Filter& candidate,
                             const std::function<bool(const char*)>& is_settled) {
  const auto is_held = [&](const Slot& slot) {
    return slot.state == State::kHeld && slot.stamp <= generation &&
           slot.stamp > control_->released;
  };
  PGAlignedBlock page;
  for (size_t number = 0; number < kPartitions; ++number) {
    // The lock is let go for each page, since there may be very many.
    for (size_t index = 0;; ++index) {
      PageKey key;
      {
        const Partition partition(*this, number, LW_SHARED);
        if (index >= partition.used().size()) break;
        const Slot& slot = partition.used()[index];
        if (!is_held(slot) || !candidate(slot.key)) continue;
        key = slot.key;
        if (!partition.load(slot, page.data)) continue;
      }
      if (!is_settled(page.data)) continue;
      // A write since then would have a later generation.
      Partition partition(*this, number, LW_EXCLUSIVE);
      if (Slot* slot = partition.find(key); slot != nullptr && is_held(*slot)) {
        partition.mark_clean(*slot);
      }
    }
  }
}

void PageCache::clear() {
  void_tickets();
  erase_if([](const Slot&) { return true; });
  trim();
  // Nobody may store a page between the check and the resize.
  std::deque<Partition> all;
  for (size_t number = 0; number < kPartitions; ++number) {
    if (std::ranges::any_of(all.emplace_back(*this, number, LW_SHARED).used(), &Slot::has_page))
      return;
  }
  file_->resize(0);
}

void PageCache::drop_released() {
  void_tickets();
  erase_if([this](const Slot& slot) { return slot.is_evictable(control_->released); });
}

void PageCache::trim() {
  for (size_t number = 0; number < kPartitions; ++number) {
    Partition partition(*this, number, LW_EXCLUSIVE);
    if (!partition.overflows()) continue;
    partition.compact(control_->released,
                      [&](uint32_t from, uint32_t to) { partition.copy(from, to); });
    pg::SharedRegion::release(std::as_writable_bytes(partition.unused()));
  }
  while (shrink_file_a_step()) {
  }
}

bool PageCache::shrink_file_a_step() {
  uint64_t rows = control_->capacity;
  if (file_->size() <= rows * kPartitions * kPageSize) return false;
  std::deque<Partition> all;
  for (size_t number = 0; number < kPartitions; ++number) {
    rows = std::max<uint64_t>(rows, all.emplace_back(*this, number, LW_SHARED).used().size());
  }
  const uint64_t needed = rows * kPartitions * kPageSize;
  const uint64_t size = file_->size();
  if (size <= needed) return false;
  file_->resize(size - std::min(size - needed, kShrinkStepBytes));
  return true;
}

void PageCache::for_each_page(const std::function<void(const Slot&)>& visit) {
  for (size_t number = 0; number < kPartitions; ++number) {
    const Partition partition(*this, number, LW_SHARED);
    for (const Slot& slot : partition.used()) {
      if (slot.has_page()) visit(slot);
    }
  }
}

std::vector<PageKey> PageCache::pinned_pages(DatabaseId database) {
  std::vector<PageKey> keys;
  for_each_page([&](const Slot& slot) {
    if (slot.state == State::kPinned && slot.key.file.relation.database == database) {
      keys.push_back(slot.key);
    }
  });
  return keys;
}

std::vector<CachedPage> PageCache::pages_of(size_t partition) {
  std::vector<CachedPage> pages;
  const Partition table(*this, partition, LW_SHARED);
  for (Slot& slot : table.used()) {
    if (!slot.has_page() || slot.state == State::kPinned) continue;
    pages.push_back({slot.key, table.index_of(slot), slot.checksum, slot.zeros,
                     std::atomic_ref(slot.referenced).load(std::memory_order_relaxed)});
  }
  return pages;
}

bool PageCache::is_locked() {
  return std::ranges::any_of(control_->locks, [](LWLockPadded& each) {
    if (!LWLockConditionalAcquire(&each.lock, LW_EXCLUSIVE)) return true;
    LWLockRelease(&each.lock);
    return false;
  });
}

bool PageCache::overflows() {
  for (size_t number = 0; number < kPartitions; ++number) {
    if (Partition(*this, number, LW_SHARED).overflows()) return true;
  }
  return false;
}

Census PageCache::census() {
  Census census;
  for_each_page([&](const Slot& slot) {
    ++census.cached;
    if (!slot.is_evictable(control_->released)) ++census.held;
  });
  return census;
}

}  // namespace varve::cache
