// The local cache: one file of page slots, indexed in shared memory. A crash discards that.
//
// It holds every page that Postgres has written until hold.h says that the sidecar can rebuild it,
// and pages that were fetched for as long as there is room.
#pragma once

#include "common/posix.h"
#include "extension/cache/slot_table.h"
#include "extension/pg/shared_memory.h"

namespace varve::cache {

// varve.cache_size.
extern int size_pages;

struct Census {
  uint64_t cached = 0;
  uint64_t held = 0;
};

// A page, and its place in the file.
struct CachedPage {
  PageKey key;
  uint32_t index;  // In its partition.
  uint32_t checksum;
  uint16_t zeros;
  uint16_t referenced;
};

class PageCache {
 public:
  // Taken at a miss. It tells whether a write or a truncation has come between that and the answer.
  using Ticket = uint64_t;
  using Filter = std::function<bool(const PageKey&)>;

  static constexpr int kMaxCapacityPages = 64 << 20;
  static constexpr size_t kPartitions = 64;

  // In the postmaster, at each initialisation of shared memory. The cache is then empty. If the
  // file is kept, adopt() or clear() must follow.
  void reset(const fs::path& file, uint64_t capacity_pages, bool keeps_file);
  // Takes back all that pages_of() gave for a partition, before the server stopped cleanly.
  void adopt(size_t partition, std::span<const CachedPage> pages);
  // One process at a time.
  void resize(uint64_t capacity_pages);
  uint64_t capacity_pages() const { return control_->capacity * kPartitions; }

  // Returns false on a miss. A damaged page is one, unless it is held: then this throws.
  bool read(const PageKey& key, char* page, Ticket& ticket);
  bool read(const PageKey& key, char* page) {
    Ticket unused = 0;
    return read(key, page, unused);
  }
  std::optional<Ticket> ticket_if_missing(const PageKey& key);
  // Good for the pages that are then seen not to be held.
  Ticket ticket() const { return control_->clock; }
  bool is_held(const PageKey& key);
  // These may say no for what has not changed. The second is about truncations and drops.
  bool is_unchanged(const PageKey& key, Ticket ticket) const;
  bool is_unchanged(const RelationId& relation, Ticket ticket) const {
    return last_change(relation) <= ticket;
  }
  // Whether this page would have to push another out.
  bool is_full(const PageKey& key) { return Partition(*this, key, LW_SHARED).is_full(); }
  // Most pages that are missed once are not wanted again, so only a second miss may evict.
  Admission admit_missed(const PageKey& key);
  void fill(const PageKey& key, const char* page, Ticket ticket, Admission admission);
  // A null page is zeros. Never waits for the sidecar.
  void write(const PageKey& key, const char* page, bool pin,
             Admission admission = Admission::kEvict);

  // For pages that no longer exist. These allocate nothing.
  void forget(const ForkId& file, uint32_t first_block, uint32_t end_block);
  void forget(DatabaseId database);
  // Drops even the held pages, and gives the file's space back.
  void clear();
  // Also makes every ticket void.
  void drop_released();
  // Gives back the overflow's disk space and memory, as far as it can.
  void trim();

  // The least LSN at which the sidecar has every page that is not here.
  Lsn min_lsn() const { return control_->min_lsn; }
  void raise_min_lsn(Lsn lsn) { pg::raise_to(control_->min_lsn, lsn); }

  bool has_held_pages() const { return control_->last_written > control_->released; }
  // Later writes belong to the next generation. Returns the one that has ended.
  uint64_t end_generation() { return control_->generation++; }
  // The minimum LSN must be past all the WAL that these pages need.
  void release_through(uint64_t generation) { pg::raise_to(control_->released, generation); }
  // Releases single pages up to a generation: `candidate` is asked first, then `is_settled`.
  void release_each(uint64_t generation, const Filter& candidate,
                    const std::function<bool(const char* page)>& is_settled);

  std::vector<PageKey> pinned_pages(DatabaseId database);
  // But for the pinned ones, in the order of their places.
  std::vector<CachedPage> pages_of(size_t partition);
  // If so after all other processes have gone, one died in the middle of a change.
  bool is_locked();
  bool overflows();
  Census census();

 private:
  struct Control {
    std::array<LWLockPadded, kPartitions> locks;
    std::array<SlotTable::Header, kPartitions> headers;
    std::atomic<uint64_t> generation = 1;
    std::atomic<uint64_t> released = 0;
    std::atomic<Lsn> min_lsn;
    std::atomic<uint64_t> last_written = 0;
    std::atomic<uint32_t> capacity = 0;  // Of one partition.

    // When each page or relation last changed, by its hash. A page's is under its partition's lock.
    std::atomic<Ticket> clock = 0;
    std::array<std::atomic<Ticket>, kPartitions * 1024> page_changes{};
    std::array<std::atomic<Ticket>, 1024> relation_changes{};
  };

  // A partition, locked.
  class Partition : pg::LockGuard, public SlotTable {
   public:
    Partition(PageCache& cache, size_t number, LWLockMode mode);
    Partition(PageCache& cache, const PageKey& key, LWLockMode mode)
        : Partition(cache, hash_of(key) % kPartitions, mode) {}

    // Returns false if the file does not give back what was stored.
    bool load(const Slot& slot, char* page) const;
    void store(Slot& slot, const char* page) const;
    void copy(uint32_t from, uint32_t to) const;

   private:
    // Partitions are interleaved, so the overflow is the end of the file.
    uint64_t offset_of(uint32_t index) const { return (index * kPartitions + number_) * kPageSize; }

    const PlainFile& file_;
    size_t number_;
  };

  template <typename Predicate>
  void erase_if(Predicate matches) {
    for (size_t number = 0; number < kPartitions; ++number) {
      Partition partition(*this, number, LW_EXCLUSIVE);
      for (Slot& slot : partition.used()) {
        if (slot.state != Slot::State::kFree && matches(slot)) partition.erase(slot);
      }
    }
  }
  std::atomic<Ticket>& last_change(const PageKey& key) const;
  std::atomic<Ticket>& last_change(const RelationId& relation) const;
  void note_change(std::atomic<Ticket>& last) { pg::raise_to(last, ++control_->clock); }
  void discard_damaged(const PageKey& key);
  void void_tickets();
  void for_each_page(const std::function<void(const Slot&)>& visit);
  SlotTable table(size_t number);
  bool shrink_file_a_step();

  pg::Shared<Control> control_;
  pg::SharedRegion slots_;
  pg::SharedRegion buckets_;
  pg::SharedRegion
      recent_misses_;  // 16 bits of each one's hash, at a place that other bits choose.

  std::unique_ptr<PlainFile> file_;
};

PageCache& page_cache();

}  // namespace varve::cache
