// The layer map at 100,000 layers, beside a plain scan of the same list.
#include <benchmark/benchmark.h>

#include <random>

#include "sidecar/store/layer_map.h"

namespace varve::store {
namespace {

constexpr uint32_t kKeys = 100'000'000;
constexpr uint64_t kLsnsPerRun = 1000;
constexpr int kVisited = 4;

// As compaction leaves them: runs in time, each cut at its own places into layers by key.
std::vector<LayerBounds> make_layers(size_t count) {
  std::mt19937 random(1);
  std::vector<LayerBounds> layers;
  for (uint64_t run = 0; layers.size() < count; ++run) {
    const Lsn last{(run + 1) * kLsnsPerRun};
    const bool is_image = run % 2 == 1;
    for (uint32_t first = 0; first < kKeys && layers.size() < count;) {
      const uint32_t next = first + 1 + random() % (kKeys / 10);
      layers.push_back({is_image ? LayerKind::kImage : LayerKind::kDelta,
                        {{}, first},
                        {{}, next - 1},
                        {is_image ? last : last - (kLsnsPerRun - 1), last}});
      first = next;
    }
  }
  return layers;
}

template <typename Query>
void measure(benchmark::State& state, Lsn newest, Query query) {
  std::mt19937 random(2);
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(
        query(Key{{}, static_cast<uint32_t>(random() % kKeys)}, Lsn{random() % newest.value}));
  }
}

void layer_map(benchmark::State& state) {
  const auto layers = make_layers(state.range());
  const LayerMap map(layers);
  measure(state, layers.back().lsns.last, [&](const Key& key, Lsn lsn) {
    int found = 0;
    LayerMap::Walk(map, key, lsn).visit([&](size_t) { return ++found < kVisited; });
    return found;
  });
}

void scan(benchmark::State& state) {
  const auto layers = make_layers(state.range());
  measure(state, layers.back().lsns.last, [&](const Key& key, Lsn lsn) {
    int found = 0;
    for (auto each = layers.rbegin(); each != layers.rend() && found < kVisited; ++each) {
      if (each->lsns.first <= lsn && each->first_key <= key && key <= each->last_key) ++found;
    }
    return found;
  });
}

BENCHMARK(layer_map)->Arg(1'000)->Arg(100'000);
BENCHMARK(scan)->Arg(100'000);

}  // namespace
}  // namespace varve::store

BENCHMARK_MAIN();
