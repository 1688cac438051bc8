// A store on a FakeDisk, beside a model of what it should hold.
#pragma once

#include <random>

#include "common/testing.h"
#include "sidecar/store/collection.h"
#include "sidecar/store/compaction.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::store {

// A value is text: a base replaces a key's text, and any other version is appended to it.
class StoreTest : public testing::Test {
 protected:
  StoreTest() { begin_anew(); }

  void begin_anew() {
    store.reset();
    disk = std::make_unique<io::FakeDisk>();
    disk->set_file_bytes(file_bytes);
    disk->make_directory_durably("/s");
    model.clear();
    now = Lsn{1};
    retained = {{Lsn{}, Lsn::max()}};
    Store::create(*disk, "/s", now);
    reopen();
  }

  void reopen() {
    store = std::make_unique<Store>(*disk, "/s", Codec::kLz4, Store::Parent{});
    now = store->flushed_lsn();
    for (auto& [key, history] : model) history.erase(history.upper_bound(now), history.end());
  }

  static Key key(uint32_t number) { return {{1, number % 3}, number}; }

  void put(uint32_t number, bool base) {
    now = now + 1;
    const std::string value = fmt::format("{},", now.value);
    model[number][now] = (base ? "" : expected(number, now)) + value;
    store->put(key(number), {now, base, value});
  }

  void put_some(int count) {
    // Key 0 is hot, so it gets images.
    while (count-- > 0) put(random() % 2 == 0 ? 0 : random() % 40, random() % 200 == 0);
  }

  ImageBuilder image_builder() {
    return [this](std::span<const Key> keys, NewLayers& images) {
      for (const Key& each : keys) {
        const std::string image = read(each.block, images.last_lsn());
        // Redo would fail on a history with a hole in it.
        if (model.contains(each.block)) {
          EXPECT_EQ(image, expected(each.block, images.last_lsn()));
        }
        images.add_base(each, image);
      }
      images_made += keys.size();
    };
  }

  void flush() {
    store->freeze(now);
    store->flush(image_builder());
  }
  bool compact() {
    return compact_once(
        *store, {image_builder(), [](const Key&, const Version& version) { return version.base; }},
        {});
  }

  void collect_all_but(std::vector<LsnRange> ranges, bool thorough = true) {
    retained = std::move(ranges);
    const auto describe = [this](LsnRange) {
      return GapEnd{[this](const Key& each) { return each.block < first_dead; },
                    [](const Key&) { return Lsn{}; }, borrowers, last_copy};
    };
    collect(*store, {retained, thorough, describe, image_builder(), between_pieces}, {});
  }

  Cost cost(uint32_t number) {
    Lookup lookup = store->lookup();
    return lookup.cost(lookup.plan(Stretch{key(number), {Lsn{}, now}}));
  }

  std::string expected(uint32_t number, Lsn lsn) {
    const auto after = model[number].upper_bound(lsn);
    return after == model[number].begin() ? "" : std::prev(after)->second;
  }

  std::string read(uint32_t number, Lsn lsn, Lsn floor = {}) {
    Lookup lookup = store->lookup();
    lookup.plan(Stretch{key(number), {floor, lsn}});
    lookup.read();
    std::string text;
    for (const Version& version : lookup.versions(0)) text += version.value;
    return text;
  }

  void check_against_model() {
    for (int probe = 0; probe < 200; ++probe) {
      const uint32_t number = probe % 2 == 0 ? 0 : random() % 41;
      const LsnRange range = retained[random() % retained.size()];
      const Lsn last = std::min(range.last, now);
      const Lsn lsn = probe < 40 ? last : range.first + random() % (last - range.first + 1);
      ASSERT_EQ(read(number, lsn), expected(number, lsn)) << number << " at " << lsn.value;
    }
  }

  void check_newest() {
    for (const auto& [number, history] : model) {
      if (number >= first_dead) break;
      ASSERT_EQ(read(number, now), expected(number, now)) << number;
    }
  }

  uint64_t file_bytes = io::Disk::kUsualFileBytes;
  uint32_t first_dead = UINT32_MAX;
  std::function<void()> between_pieces = [] {};
  std::vector<GapEnd::Borrower> borrowers;
  Lsn last_copy;
  size_t images_made = 0;
  std::unique_ptr<io::FakeDisk> disk;
  std::unique_ptr<Store> store;
  std::map<uint32_t, std::map<Lsn, std::string>> model;
  Lsn now;
  std::vector<LsnRange> retained;
  std::mt19937 random{1};
};

}  // namespace varve::store
