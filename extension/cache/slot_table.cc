#include "extension/cache/slot_table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <utility>

namespace varve::cache {
namespace {

using State = Slot::State;

constexpr size_t kFirstBucketCount = 16;

}  // namespace

uint64_t hash_of(const PageKey& key) { return XXH3_64bits(&key, sizeof key); }

// The hash's low bits have chosen the partition.
uint32_t& SlotTable::bucket_of(const PageKey& key) const {
  return buckets_[(hash_of(key) >> 32) % header_.bucket_count];
}

Slot* SlotTable::find(const PageKey& key) const {
  if (header_.bucket_count == 0) return nullptr;
  for (uint32_t link = bucket_of(key); link != 0; link = slots_[link - 1].next) {
    if (slots_[link - 1].key == key) return &slots_[link - 1];
  }
  return nullptr;
}

void SlotTable::link(Slot& slot) {
  slot.next = std::exchange(bucket_of(slot.key), index_of(slot) + 1);
}

void SlotTable::unlink(Slot& slot) {
  uint32_t* link = &bucket_of(slot.key);
  while (*link != index_of(slot) + 1) link = &slots_[*link - 1].next;
  *link = slot.next;
  slot.state = State::kFree;
}

// Free overflow slots are left for compact().
void SlotTable::recycle(Slot& slot) {
  if (index_of(slot) < header_.capacity)
    slot.next = std::exchange(header_.free_list, index_of(slot) + 1);
}

void SlotTable::resize(uint32_t capacity) {
  header_.capacity = capacity;
  header_.free_list = header_.clock_hand = 0;
  header_.exhausted_at = 0;
  for (Slot& slot : used()) {
    if (slot.state == State::kFree) recycle(slot);
  }
}

void SlotTable::erase(Slot& slot) {
  unlink(slot);
  recycle(slot);
}

void SlotTable::mark_clean(Slot& slot) {
  slot.state = State::kClean;
  header_.exhausted_at = 0;
}

Slot* SlotTable::append() {
  if (header_.used == slots_.size()) return nullptr;
  if (header_.used == header_.bucket_count) {
    header_.bucket_count = std::min(slots_.size(), std::max(kFirstBucketCount, 2 * used().size()));
    std::fill_n(buckets_.begin(), header_.bucket_count, 0);
    for (Slot& slot : used()) {
      if (slot.state != State::kFree) link(slot);
    }
  }
  return &slots_[header_.used++];
}

Slot* SlotTable::take_within_capacity(uint64_t released, Admission admission) {
  if (header_.free_list != 0) {
    Slot& slot = slots_[header_.free_list - 1];
    header_.free_list = slot.next;
    return &slot;
  }
  if (header_.used < header_.capacity) return append();
  if (admission == Admission::kSpare) return nullptr;
  // While all is held, a sweep for each write would make a large transaction quadratic.
  if (header_.exhausted_at == released + 1) return nullptr;
  for (uint64_t steps = 2 * uint64_t{header_.capacity}; steps > 0; --steps) {
    Slot& slot = slots_[header_.clock_hand];
    header_.clock_hand = (header_.clock_hand + 1) % header_.capacity;
    if (!slot.is_evictable(released) || std::exchange(slot.referenced, false)) continue;
    unlink(slot);
    return &slot;
  }
  header_.exhausted_at = released + 1;
  return nullptr;
}

Slot* SlotTable::insert(const PageKey& key, uint64_t released, Admission admission,
                        bool may_overflow) {
  Slot* slot = take_within_capacity(released, admission);
  if (slot == nullptr && may_overflow) slot = append();
  if (slot == nullptr) return nullptr;
  *slot = {.key = key, .state = State::kClean, .passing = admission == Admission::kSpare};
  link(*slot);
  return slot;
}

Slot& SlotTable::insert_at(const PageKey& key, uint32_t index) {
  while (header_.used <= index) append();
  link(slots_[index] = {.key = key, .state = State::kClean});
  return slots_[index];
}

void SlotTable::compact(uint64_t released, const std::function<void(uint32_t, uint32_t)>& copy) {
  if (!overflows()) return;
  for (Slot& slot : used().subspan(header_.capacity)) {
    if (slot.state != State::kFree && slot.is_evictable(released)) erase(slot);
  }
  for (uint32_t gap = header_.capacity; overflows(); --header_.used) {
    Slot& top = used().back();
    if (top.state == State::kFree) continue;
    Slot* place =
        take_within_capacity(released, top.passing ? Admission::kSpare : Admission::kEvict);
    for (; place == nullptr && gap < index_of(top); ++gap) {
      if (slots_[gap].state == State::kFree) place = &slots_[gap];
    }
    if (place == nullptr) return;
    try {
      if (!top.zeros) copy(index_of(top), index_of(*place));
    } catch (...) {
      recycle(*place);
      throw;
    }
    *place = top;
    unlink(top);
    link(*place);
  }
}

}  // namespace varve::cache
