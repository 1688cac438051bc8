#include "extension/cache/slot_table.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace varve::cache {
namespace {

using State = Slot::State;

class SlotTableTest : public testing::Test {
 protected:
  static constexpr uint32_t kCapacity = 8;
  static constexpr uint32_t kSlots = 200;

  SlotTableTest() { table.resize(kCapacity); }

  static PageKey key(uint32_t block) { return {{}, block}; }

  // The "file" holds each slot's block number.
  bool write(uint32_t block, uint64_t generation, Admission admission = Admission::kEvict) {
    Slot* slot = table.find(key(block));
    if (slot == nullptr) slot = table.insert(key(block), released, admission, true);
    if (slot == nullptr) return false;
    slot->state = State::kHeld;
    slot->stamp = generation;
    file[table.index_of(*slot)] = block;
    return true;
  }

  void compact() {
    table.compact(released, [&](uint32_t from, uint32_t to) { file[to] = file[from]; });
  }

  SlotTable::Header header{};
  std::array<Slot, kSlots> slots{};
  std::array<uint32_t, kSlots> buckets{};
  std::array<uint32_t, kSlots> file{};
  SlotTable table{header, slots, buckets};
  uint64_t released = 0;
};

TEST_F(SlotTableTest, OnlyWritesOverflowAndOnlyUpToTheLimit) {
  for (uint32_t block = 0; block < kSlots; ++block) ASSERT_TRUE(write(block, 1));
  EXPECT_FALSE(write(kSlots, 1));
  EXPECT_EQ(table.insert(key(kSlots), released, Admission::kEvict, false), nullptr);
  released = 1;
  EXPECT_NE(table.insert(key(kSlots), released, Admission::kEvict, false), nullptr);
  compact();
  EXPECT_FALSE(table.overflows());
}

TEST_F(SlotTableTest, ReferencedPageOutlastsAScan) {
  released = 1;
  write(0, 1);
  for (uint32_t block = 1; block < 100; ++block) {
    Slot* hot = table.find(key(0));
    ASSERT_NE(hot, nullptr);
    hot->referenced = true;
    write(block, 1);
  }
}

TEST_F(SlotTableTest, PassingPagesPushNothingOut) {
  released = 1;
  for (uint32_t block = 0; block < kCapacity; ++block) write(block, 1);
  EXPECT_EQ(table.insert(key(50), released, Admission::kSpare, false), nullptr);
  for (uint32_t block = 100; block < 150; ++block) write(block, 2, Admission::kSpare);
  compact();
  released = 2;
  compact();
  EXPECT_FALSE(table.overflows());
  for (uint32_t block = 0; block < kCapacity; ++block) EXPECT_NE(table.find(key(block)), nullptr);
}

TEST_F(SlotTableTest, NeverLosesAHeldPage) {
  std::mt19937 random(1);
  std::map<uint32_t, uint64_t> held;
  uint64_t generation = 1;
  for (int step = 0; step < 20'000; ++step) {
    const uint32_t block = random() % 150;
    const uint32_t action = random() % 100;
    if (action < 80) {
      if (write(block, generation)) held[block] = generation;
    } else if (action < 88) {
      if (Slot* slot = table.find(key(block))) table.erase(*slot);
      held.erase(block);
    } else if (action < 94) {
      ++generation;
    } else if (action < 95) {
      table.resize(1 + random() % 100);
    } else if (action < 97) {
      released += random() % (generation - released);
      std::erase_if(held, [&](const auto& each) { return each.second <= released; });
    } else {
      compact();
      ASSERT_LE(table.used().size(), std::max<size_t>(held.size(), header.capacity));
    }
    for (const auto& [each, stamp] : held) {
      const Slot* slot = table.find(key(each));
      ASSERT_NE(slot, nullptr) << "at step " << step;
      ASSERT_EQ(file[table.index_of(*slot)], each);
    }
  }
}

}  // namespace
}  // namespace varve::cache
