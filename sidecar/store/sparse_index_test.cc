#include "sidecar/store/index_budget.h"
#include "sidecar/testing/store_fixture.h"

namespace varve::store {
namespace {

// One layer of three objects and many slices, with no room for its index.
class SparseIndexTest : public StoreTest {
 protected:
  static constexpr uint32_t kKeys = 3000;

  SparseIndexTest() {
    for (uint32_t number = 1; number < kKeys; ++number) {
      if (number % 7 != 0) put(number, true);
    }
    flush();
    IndexBudget::of_the_process().set_limit({1, UINT64_MAX});
  }
  ~SparseIndexTest() override { IndexBudget::of_the_process().set_limit({UINT64_MAX, UINT64_MAX}); }

  // Returns how many keys it came with.
  size_t slice_with(const Layer& layer, const Key& wanted) {
    IndexSet indexes;
    indexes.find(layer, wanted, true);
    indexes.reads().run(*disk);
    indexes.take_reads();
    return indexes.find(layer, wanted, true)->index.size();
  }
};

TEST_F(SparseIndexTest, AReadFindsItsKeyInOneSlice) {
  const auto layer = store->layers().at(0);
  EXPECT_LE(slice_with(*layer, key(1500)), 256);
  for (uint32_t number = 0; number < kKeys + 3; ++number)
    ASSERT_EQ(read(number, now), expected(number, now)) << number;
}

TEST_F(SparseIndexTest, AnIndexThatIsReadMuchOrFitsIsLoadedWhole) {
  const auto layer = store->layers().at(0);
  IndexBudget::of_the_process().set_limit({layer->index_bytes() * 3 / 2, UINT64_MAX});
  const Layer rival(*disk, layer->path());
  int slices = 0;
  for (; slices < 1000 && !layer->loaded(); ++slices) {
    IndexBudget::of_the_process().set_limit({layer->index_bytes() * 3 / 2, UINT64_MAX});
    slice_with(*layer, key(1));
    store->load_hot_indexes();
  }
  EXPECT_GT(slices, 10);
  EXPECT_LT(slices, 1000);
  EXPECT_LE(slice_with(rival, key(1)), 256);
  IndexBudget::of_the_process().set_limit({UINT64_MAX, UINT64_MAX});
  EXPECT_EQ(slice_with(rival, key(1)), rival.keys());
}

TEST_F(SparseIndexTest, TheSlicesOfSeveralLayersAndKeysTakeOneWait) {
  for (int round = 0; round < 3; ++round) {
    for (const uint32_t number : {1, 1500}) put(number, false);
    flush();
  }
  store::Lookup lookup = store->lookup();
  for (const uint32_t number : {1, 1500})
    lookup.begin_plan(std::array{Stretch{key(number), {Lsn{}, now}}});
  EXPECT_THROW(lookup.versions(0), Error);
  lookup.index_reads()->run(*disk);
  lookup.resume_plans();
  EXPECT_EQ(lookup.index_reads(), nullptr);
  lookup.read();
  EXPECT_EQ(lookup.versions(0).size(), 4U);
  EXPECT_EQ(lookup.versions(1).size(), 4U);
}

TEST_F(SparseIndexTest, LongChainsAreReadRightWithFewFilesOpen) {
  IndexBudget::of_the_process().set_limit({1, 3});
  for (uint32_t round = 0; round < 20; ++round) {
    for (uint32_t number = 1; number < 40; number += 1 + round % 3) put(number, number == round);
    flush();
  }
  for (uint32_t number = 0; number < 41; ++number) {
    ASSERT_EQ(read(number, now), expected(number, now)) << number;
    ASSERT_LE(IndexBudget::of_the_process().used().files, 3U);
  }
}

TEST_F(SparseIndexTest, LookingAheadNeitherLoadsNorFailsOnALayerThatIsNotNeeded) {
  const auto older = store->layers().at(0);
  for (uint32_t number = 1; number < 2 * kKeys; ++number) put(number, true);
  flush();
  std::string& bytes = disk->contents(older->path());
  bytes[bytes.size() - 5000] ^= 1;
  // With no room at first, and then with room for the older index alone.
  for (const uint64_t limit : {uint64_t{1}, older->index_bytes()}) {
    IndexBudget::of_the_process().set_limit({limit, UINT64_MAX});
    for (uint32_t number = 1; number < kKeys; ++number)
      ASSERT_EQ(read(number, now), expected(number, now)) << number;
  }
}

TEST_F(SparseIndexTest, ADamagedSliceIsAnError) {
  const auto layer = store->layers().at(0);
  std::string& bytes = disk->contents(layer->path());
  bytes[bytes.size() - 5000] ^= 1;
  std::set<size_t> damaged;
  for (uint32_t number = 1; number < kKeys; ++number) {
    try {
      slice_with(*layer, key(number));
    } catch (const Error& error) {
      if (error.code() == Code::kDamaged)
        damaged.insert(layer->sparse_index().slice_of(key(number)));
    }
  }
  EXPECT_EQ(damaged.size(), 1U);
}

}  // namespace
}  // namespace varve::store
