#include "sidecar/store/layer_map.h"

#include <absl/cleanup/cleanup.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <set>

#include "sidecar/store/index_budget.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::store {
namespace {

Key any_key() {
  return {{*rc::gen::element<uint64_t>(0, UINT64_MAX), *rc::gen::element<uint64_t>(0, 7)},
          *rc::gen::element<uint32_t>(0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 70, UINT32_MAX - 1,
                                      UINT32_MAX)};
}

LsnRange any_lsns() {
  const auto any = [] { return Lsn{*rc::gen::resize(100, rc::gen::inRange<uint64_t>(0, 30))}; };
  const std::pair<Lsn, Lsn> ends = std::minmax({any(), any()});
  return {ends.first, ends.second};
}

std::shared_ptr<const Layer> make_layer(io::Disk& disk, LayerKind kind, LsnRange lsns,
                                        const std::set<Key>& keys) {
  const io::Path path = "/" + std::to_string(disk.list("/").size());
  LayerWriter writer(disk, path, kind, lsns, Codec::kNone);
  const Version version{lsns.last, true, ""};
  for (const Key& key : keys) writer.add(key, {&version, 1});
  writer.finish();
  return std::make_shared<Layer>(disk, path);
}

std::shared_ptr<const Layer> any_layer(io::Disk& disk) {
  std::set<Key> keys{any_key()};
  for (int more = *rc::gen::inRange(0, 40); more > 0; --more) keys.insert(any_key());
  return make_layer(disk, *rc::gen::element(LayerKind::kDelta, LayerKind::kImage), any_lsns(),
                    keys);
}

bool revise(LayerMap& map) {
  const auto revision = map.revise();
  if (!revision) return false;
  Summaries summaries = map.summaries();
  for (const auto& old : revision->old) std::erase(summaries, old);
  summaries.push_back(revision->made);
  map = LayerMap(map.layers(), summaries);
  return true;
}

// Returns how many layers were visited in vain.
size_t check_any_query(const LayerMap& map) {
  const Key key = any_key();
  const LsnRange lsns = any_lsns();
  const auto is_wanted = [&](const Layer& layer) {
    return layer.load()->index.find(key) && layer.bounds().lsns.first <= lsns.last &&
           layer.bounds().lsns.last >= lsns.first;
  };
  std::vector<const Layer*> expected;
  for (const auto& layer : map.layers()) {
    if (is_wanted(*layer)) expected.push_back(layer.get());
  }
  std::vector<const Layer*> visited;
  map.visit(key, lsns, [&](const Layer& layer) {
    visited.push_back(&layer);
    return true;
  });
  const size_t in_vain = std::erase_if(visited, [&](auto layer) { return !is_wanted(*layer); });
  RC_ASSERT(visited == expected);
  return in_vain;
}

TEST(LayerMap, VisitsTheLayersThatHaveAKeyNewestFirstAsTheyComeAndGo) {
  EXPECT_TRUE(rc::check([] {
    io::FakeDisk disk;
    LayerMap map({}, {});
    for (int round = 0; round < 10; ++round) {
      Layers layers = map.layers();
      std::erase_if(layers, [](const auto&) { return *rc::gen::inRange(0, 10) == 3; });
      for (int more = *rc::gen::inRange(0, 6); more > 0; --more) layers.push_back(any_layer(disk));
      map = LayerMap(layers, map.summaries());
      if (*rc::gen::arbitrary<bool>()) revise(map);
      for (int query = 0; query < 20; ++query) check_any_query(map);
    }
    while (revise(map)) {
    }
    for (int query = 0; query < 50; ++query) RC_ASSERT(check_any_query(map) == 0U);
  }));
}

TEST(LayerMap, CoarseSummariesLeaveNoLayerOut) {
  EXPECT_TRUE(rc::check([] {
    io::FakeDisk disk;
    Layers layers;
    Summaries parts;
    for (int count = 1 + *rc::gen::inRange(0, 8); count > 0; --count)
      parts.push_back(std::make_shared<Summary>(Layers{layers.emplace_back(any_layer(disk))}));
    for (int query = 0; query < 20; ++query) check_any_query(LayerMap(layers, parts));
    for (const unsigned bits : {1, 2, 4, 32}) {
      const auto all = [](const Rank&) { return true; };
      const LayerMap map(layers, {std::make_shared<Summary>(parts, all, bits)});
      for (int query = 0; query < 50; ++query) check_any_query(map);
    }
  }));
}

TEST(LayerMap, SummariesShrinkToHalfOfTheBudget) {
  io::FakeDisk disk;
  std::set<Key> keys;
  for (uint32_t block = 0; block < 20'000; block += 2) keys.insert({{}, block});
  LayerMap map({make_layer(disk, LayerKind::kDelta, {}, keys)}, {});
  revise(map);
  ASSERT_GT(map.summaries().at(0)->memory_bytes(), 100'000);

  const absl::Cleanup lift = [] {
    IndexBudget::of_the_process().set_limit({UINT64_MAX, UINT64_MAX});
  };
  IndexBudget::of_the_process().set_limit({100'000, UINT64_MAX});
  while (revise(map)) {
  }
  EXPECT_LE(map.summaries().at(0)->memory_bytes(), 75'000);
  EXPECT_LE(IndexBudget::of_the_process().used().bytes, 100'000);
}

}  // namespace
}  // namespace varve::store
