#include "sidecar/store/layer_map.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

namespace varve::store {
namespace {

Key any_key() {
  return {
      {*rc::gen::element<uint64_t>(0, 1, UINT64_MAX), *rc::gen::element<uint64_t>(0, UINT64_MAX)},
      *rc::gen::element<uint32_t>(0, 1, 2, 3, 9, UINT32_MAX)};
}

Lsn any_lsn() { return {*rc::gen::resize(100, rc::gen::inRange<uint64_t>(0, 30))}; }

LayerBounds any_layer() {
  const std::pair<Key, Key> keys = std::minmax({any_key(), any_key()});
  const std::pair<Lsn, Lsn> lsns = std::minmax({any_lsn(), any_lsn()});
  return {*rc::gen::element(LayerKind::kDelta, LayerKind::kImage),
          keys.first,
          keys.second,
          {lsns.first, lsns.second}};
}

TEST(LayerMap, VisitsExactlyTheCoveringLayersNewestFirst) {
  EXPECT_TRUE(rc::check([] {
    std::vector<LayerBounds> layers(*rc::gen::inRange(0, 60));
    std::generate(layers.begin(), layers.end(), any_layer);
    const LayerMap map(layers);
    std::optional<LayerMap::Walk> walk;
    Lsn lsn;
    for (int query = 0; query < 30; ++query) {
      const Key key = any_key();
      if (query % 5 == 0) lsn = any_lsn();
      std::vector<size_t> expected;
      for (size_t i = 0; i < layers.size(); ++i) {
        if (layers[i].first_key <= key && key <= layers[i].last_key &&
            layers[i].lsns.first <= lsn) {
          expected.push_back(i);
        }
      }
      std::vector<size_t> visited;
      if (!walk || !walk->serves(key, lsn)) walk.emplace(map, key, lsn);
      walk->visit([](size_t) { return false; });
      walk->visit([&](size_t layer) {
        visited.push_back(layer);
        return true;
      });
      RC_ASSERT(std::is_sorted(visited.begin(), visited.end(), [&](size_t a, size_t b) {
        return std::tie(layers[a].lsns.last, layers[a].kind) >
               std::tie(layers[b].lsns.last, layers[b].kind);
      }));
      std::sort(visited.begin(), visited.end());
      RC_ASSERT(visited == expected);
    }
  }));
}

}  // namespace
}  // namespace varve::store
