#include "sidecar/store/store.h"

#include <random>

#include "common/testing.h"
#include "sidecar/io/fake_disk.h"

namespace varve::store {
namespace {

// A value is text: a base replaces a key's text, and any other version is appended to it.
class StoreTest : public testing::Test {
 protected:
  StoreTest() { begin_anew(); }

  void begin_anew() {
    store.reset();
    disk = std::make_unique<io::FakeDisk>();
    model.clear();
    now = Lsn{1};
    Store::prepare(*disk, "/s");
    Store::create(*disk, "/s", now, {});
    reopen();
  }

  void reopen() {
    store = std::make_unique<Store>(*disk, "/s");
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

  void flush() {
    store->flush(now, [&](std::span<const Key> keys, ImageWriter& images) {
      for (const Key& each : keys) images.add(each, read(each.block, now));
    });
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
      const Lsn lsn = probe < 40 ? now : Lsn{random() % (now.value + 1)};
      ASSERT_EQ(read(number, lsn), expected(number, lsn)) << number << " at " << lsn.value;
    }
  }

  std::unique_ptr<io::FakeDisk> disk;
  std::unique_ptr<Store> store;
  std::map<uint32_t, std::map<Lsn, std::string>> model;
  Lsn now;
  std::mt19937 random{1};
};

TEST_F(StoreTest, GivesEveryKeyAtEveryLsn) {
  for (int round = 0; round < 12; ++round) {
    put_some(700);
    check_against_model();
    flush();
    if (round % 4 == 3) reopen();
  }
  check_against_model();
}

TEST_F(StoreTest, IgnoresVersionsBelowAStretch) {
  put(1, true);
  put(1, false);
  put(1, false);
  EXPECT_EQ(read(1, now, Lsn{3}), "3,4,");
  flush();
  EXPECT_EQ(read(1, now, Lsn{3}), "3,4,");
}

TEST_F(StoreTest, BaseBelowAStretchDoesNotEndTheHistory) {
  put(1, true);   // 2: an earlier life of key 1.
  put(2, true);   // 3: what key 1 is then copied from.
  put(1, false);  // 4
  flush();
  const std::array history{Stretch{key(1), {Lsn{4}, now}}, Stretch{key(2), {Lsn{}, Lsn{3}}}};
  Lookup lookup = store->lookup();
  lookup.plan(history);
  lookup.read();
  EXPECT_THAT(lookup.versions(0),
              testing::ElementsAre(Version{Lsn{3}, true, "3,"}, Version{Lsn{4}, false, "4,"}));
}

TEST_F(StoreTest, BatchIsPlannedInMemoryAndWaitsOnce) {
  for (int layer = 0; layer < 4; ++layer) {
    for (uint32_t number = 1; number < 30; ++number) put(number, false);
    flush();
  }
  disk->take_read_calls();
  Lookup lookup = store->lookup();
  for (uint32_t number = 1; number < 30; ++number) lookup.plan(Stretch{key(number), {Lsn{}, now}});
  EXPECT_THAT(disk->take_read_calls(), testing::IsEmpty());
  lookup.read();
  EXPECT_THAT(disk->take_read_calls(), testing::ElementsAre(4));
}

TEST_F(StoreTest, LongChainGetsAnImageAtFlush) {
  for (int i = 0; i < 1000; ++i) put(0, false);
  flush();
  Lookup lookup = store->lookup();
  lookup.plan(Stretch{key(0), {Lsn{}, now}});
  lookup.read();
  EXPECT_EQ(lookup.versions(0).size(), 1);
}

TEST_F(StoreTest, IndexTakesUnderNineBytesAKey) {
  for (uint32_t number = 0; number < 3000; ++number) put(number, true);
  flush();
  EXPECT_LT(store->size().index_bytes, 9 * 3000);
}

TEST_F(StoreTest, DamageIsAnErrorThatNamesTheLayer) {
  put(1, true);
  put(1, false);
  flush();
  const std::string name = disk->list("/s/layers").at(0);
  std::string& bytes = disk->contents("/s/layers/" + name);
  const auto reopen_and_read = [&] {
    reopen();
    read(1, now);
  };
  for (char& byte : bytes) {
    byte ^= 1;
    EXPECT_THAT(reopen_and_read, FailsWith(name));
    byte ^= 1;
  }
  disk->remove("/s/layers/" + name);
  EXPECT_THAT(reopen_and_read, FailsWith(name));
}

TEST_F(StoreTest, SurvivesPowerLossAtEveryStepOfAFlush) {
  for (int step = 0, done = 0; done == 0; ++step) {
    SCOPED_TRACE(step);
    begin_anew();
    put_some(600);
    flush();
    Lsn durable = now;
    put_some(600);
    disk->fail_after(step);
    try {
      flush();
      durable = now;
      done = 1;
    } catch (const Error&) {
    }
    disk->lose_power(step);
    reopen();
    EXPECT_GE(now, durable);
    check_against_model();
    EXPECT_EQ(disk->list("/s/layers").size(), store->size().layers);
  }
}

TEST_F(StoreTest, FailedFlushCanBeTriedAgain) {
  for (int step = 0; step == 0 || disk->has_failed(); ++step) {
    SCOPED_TRACE(step);
    put_some(600);
    disk->fail_after(step, 1);
    try {
      flush();
    } catch (const Error&) {
      check_against_model();
      flush();
    }
    const Lsn flushed = now;
    disk->lose_power(step);
    reopen();
    EXPECT_EQ(now, flushed);
    check_against_model();
  }
}

}  // namespace
}  // namespace varve::store
