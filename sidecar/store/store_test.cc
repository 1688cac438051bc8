#include "sidecar/store/index_budget.h"
#include "sidecar/testing/store_fixture.h"

namespace varve::store {
namespace {

TEST_F(StoreTest, GivesEveryKeyAtEveryLsn) {
  for (int round = 0; round < 12; ++round) {
    put_some(700);
    check_against_model();
    flush();
    if (round % 3 == 1) summarize(*store, {});
    if (round % 4 == 3) reopen();
  }
  check_against_model();
}

TEST_F(StoreTest, TakesMoreWhileAFrozenLayerWaitsForItsFlush) {
  put_some(700);
  const Lsn frozen_at = now;
  store->freeze(now);
  put_some(700);
  check_against_model();
  store->flush(image_builder());
  check_against_model();
  reopen();
  EXPECT_EQ(now, frozen_at);
  check_against_model();
}

TEST_F(StoreTest, CompactionGivesAnImageToAKeyThatWasMuchWritten) {
  store->put(key(1), {now = now + 1, false, std::string(5000, 'x')});
  store->put(key(2), {now = now + 1, false, std::string(1000, 'x')});
  store->put(key(3), {now = now + 1, true, std::string(5000, 'x')});
  flush();
  compact();
  std::vector<Key> imaged;
  for (const auto& layer : store->layers()) {
    if (layer->bounds().kind != LayerKind::kImage) continue;
    const auto contents = layer->load();
    for (LayerIndex::Cursor each(contents->index); !each.done(); each.next())
      imaged.push_back(each.key());
  }
  EXPECT_EQ(imaged, std::vector{key(1)});
}

TEST_F(StoreTest, WhenImagesAreScarceMuchRedoComesBeforeOneMoreLayer) {
  constexpr uint32_t kLightKeys = 300;  // Far more than get an image in one merge.
  constexpr uint32_t kBusy = kLightKeys;
  for (int merge = 0; merge < 4; ++merge) {
    for (uint32_t number = 0; number < kLightKeys; ++number) put(number, false);
    for (int record = 0; record < 200 && merge > 0; ++record) put(kBusy, false);
    flush();
    compact();
  }
  EXPECT_TRUE(cost(kBusy).is_one_image);
  EXPECT_TRUE(std::ranges::any_of(model, [&](auto& each) { return cost(each.first).layers == 4; }));
}

TEST_F(StoreTest, AKeyThatIsTooLargeForAnImageKeepsNoOtherFromOne) {
  std::string noise(1 << 20, '\0');
  std::ranges::generate(noise, std::ref(random));
  store->put(key(100), {now = now + 1, true, noise});
  flush();
  compact();
  add_images(*store, std::vector{key(100)}, now, image_builder(), {});
  for (int merge = 0; merge < 3; ++merge) {
    store->put(key(100), {now = now + 1, false, noise.substr(0, 2000)});
    put(1, false);
    flush();
    compact();
  }
  EXPECT_FALSE(cost(100).is_one_image);
  EXPECT_TRUE(cost(1).is_one_image);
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
      store->flush(image_builder());
    }
    const Lsn flushed = now;
    disk->lose_power(step);
    reopen();
    EXPECT_EQ(now, flushed);
    check_against_model();
  }
}

TEST_F(StoreTest, CompactionKeepsReadsShortAndChangesNoAnswer) {
  for (int round = 0; round < 40; ++round) {
    put_some(300);
    flush();
    if (store->backlog() == kMergeWidth) compact();
    for (uint32_t number = 0; number < 40; ++number) ASSERT_LE(cost(number).layers, 5);
  }
  check_against_model();
}

TEST_F(StoreTest, AFewLayersTakeNoMemoryThatCannotBeDropped) {
  for (uint32_t round = 0; round < 4; ++round) {
    put(round, true);
    flush();
    summarize(*store, {});
  }
  EXPECT_EQ(IndexBudget::of_the_process().used().bytes, store->size().index_bytes);
}

TEST_F(StoreTest, AnUntouchedKeyIsNotLookedForInNewerLayers) {
  put(3, true);
  for (int round = 0; round < 300; ++round) {
    put(0, true);
    put(6, true);
    flush();
    summarize(*store, {});
  }
  EXPECT_EQ(cost(3).probes, 2);
  reopen();
  EXPECT_EQ(cost(3).probes, 300);
  summarize(*store, {});
  EXPECT_EQ(cost(3).probes, 2);
}

TEST_F(StoreTest, ChildReadsItsParentOnlyUpToTheFork) {
  put(1, true);
  put(1, false);
  const Lsn fork = now;
  put(1, false);
  Store::create(*disk, "/child", fork);
  Store child(*disk, "/child", Codec::kZstd, {store.get(), fork});
  child.put(key(1), {fork + 5, false, "mine"});
  Lookup lookup = child.lookup();
  lookup.plan(Stretch{key(1), {Lsn{}, Lsn::max()}});
  EXPECT_THAT(lookup.versions(0),
              testing::ElementsAre(Version{Lsn{2}, true, "2,"}, Version{Lsn{3}, false, "3,"},
                                   Version{fork + 5, false, "mine"}));
}

}  // namespace
}  // namespace varve::store
