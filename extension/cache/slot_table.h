// One partition of the cache's index. It knows nothing of locks, files or Postgres.
#pragma once

#include <functional>
#include <span>

#include "common/page.h"

namespace varve::cache {

struct Slot {
  enum class State : uint8_t {
    kFree,

    kClean,   // The sidecar can rebuild it.
    kHeld,    // Written in generation `stamp`, and as good as clean once that is released.
    kPinned,  // Stays for the server's life.
  };

  PageKey key;
  uint32_t next;  // In its bucket or in the free list, as an index plus one.
  uint64_t stamp;
  uint32_t checksum;  // Of what the file holds.
  State state;
  bool zeros;  // The page is all zeros, and the file does not hold it.
  bool referenced;
  bool passing;  // It came with kSpare and is unread, so it may not take another page's place.

  bool has_page() const { return state != State::kFree; }
  bool is_evictable(uint64_t released) const {
    return state != State::kPinned && (state != State::kHeld || stamp <= released);
  }
};

// Whether a new page may push another out, or can only have a slot that is to spare.
enum class Admission { kEvict, kSpare };

uint64_t hash_of(const PageKey& key);

// A hash table of slots whose indexes are also their places in the cache file. The first
// `capacity` are the cache proper. The rest are overflow, for pages that may not be evicted yet.
class SlotTable {
 public:
  // All zeros is an empty table, which needs a resize().
  struct Header {
    uint32_t capacity;
    uint32_t used;  // Slots from here on have never been touched, or have been given back.
    uint32_t free_list;
    uint32_t bucket_count;
    uint32_t clock_hand;
    uint64_t exhausted_at;  // One more than `released` when a sweep last found no victim.
  };

  // `buckets` is as long as `slots`, and both are zeros at first.
  SlotTable(Header& header, std::span<Slot> slots, std::span<uint32_t> buckets)
      : header_(header), slots_(slots), buckets_(buckets) {}

  // What no longer fits becomes overflow.
  void resize(uint32_t capacity);

  Slot* find(const PageKey& key) const;
  // Returns a kClean slot for a key that has none, or null if there is no room.
  Slot* insert(const PageKey& key, uint64_t released, Admission admission, bool may_overflow);
  // Gives a kClean slot of that index. Those must come in order, and be followed by a resize().
  Slot& insert_at(const PageKey& key, uint32_t index);
  void erase(Slot& slot);
  void mark_clean(Slot& slot);

  // Drops what it can of the overflow and moves the rest down. `copy` moves a page in the file.
  void compact(uint64_t released, const std::function<void(uint32_t from, uint32_t to)>& copy);

  uint32_t index_of(const Slot& slot) const { return &slot - slots_.data(); }
  std::span<Slot> used() const { return slots_.first(header_.used); }
  std::span<Slot> unused() const { return slots_.subspan(header_.used); }
  bool is_full() const { return header_.free_list == 0 && header_.used >= header_.capacity; }
  bool overflows() const { return header_.used > header_.capacity; }

 private:
  uint32_t& bucket_of(const PageKey& key) const;
  void link(Slot& slot);
  void unlink(Slot& slot);
  void recycle(Slot& slot);
  Slot* append();
  Slot* take_within_capacity(uint64_t released, Admission admission);

  Header& header_;
  std::span<Slot> slots_;
  std::span<uint32_t> buckets_;
};

}  // namespace varve::cache
