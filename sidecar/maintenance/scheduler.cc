#include "sidecar/maintenance/scheduler.h"

#include <malloc.h>

#include "sidecar/io/threads.h"
#include "sidecar/maintenance/collection.h"
#include "sidecar/maintenance/compaction.h"
#include "sidecar/maintenance/round_robin.h"
#include "sidecar/maintenance/skeleton_refresh.h"

namespace varve::maintenance {
namespace {

using namespace std::chrono_literals;

constexpr auto kCompactionInterval = 200ms;
constexpr auto kTidyInterval = 1s;

void keep_rewriting(const std::stop_token& stop, tenant::Registry& registry,
                    const tenant::Tuning& tuning) {
  io::name_thread("varve compact");
  std::map<std::string, std::pair<RoundRobin::Clock::time_point, bool>> collected_at;
  RoundRobin(registry, [&](tenant::Tenant& tenant) -> RoundRobin::Step {
    const auto time = RoundRobin::Clock::now();
    const auto gc_interval = tuning.gc_interval.load();
    // Spread out, so that tenants that were opened together are not all collected together.
    const auto stagger = gc_interval * (std::hash<std::string>()(tenant.name()) % 64) / 128;
    const auto [last, is_first] = collected_at.try_emplace(tenant.name(), time, true).first->second;
    const bool collects = time >= last + gc_interval + (is_first ? stagger : stagger.zero());
    if (collects) collected_at[tenant.name()] = {time, false};
    if (!collects && tenant.open_branches().empty()) return {};
    return [&tenant, &stop, collects] {
      if (collects) tenant.visit([&] { collect_garbage(tenant, false, stop); });
      return compact_some(tenant, stop);
    };
  }).run(stop, kCompactionInterval);
}

void keep_tidying(const std::stop_token& stop, tenant::Registry& registry) {
  io::name_thread("varve tidy");
  RoundRobin(registry, [](tenant::Tenant& tenant) -> RoundRobin::Step {
    const auto step = [&tenant] {
      tenant.tidy();
      return false;
    };
    if (!tenant.open_branches().empty()) return step;
    step();  // With nothing to flush, that takes less time than a thread would.
    return {};
  }).run(stop, kTidyInterval);
}

void keep_refreshing(const std::stop_token& stop, tenant::Registry& registry,
                     const tenant::Tuning& tuning) {
  io::name_thread("varve skeleton");
  RoundRobin(registry, [&](tenant::Tenant& tenant) -> RoundRobin::Step {
    if (tenant.open_branches().empty()) return {};
    return [&tenant, &stop, &tuning] {
      refresh_followed_skeleton(tenant, tuning.skeleton_distance_bytes, stop);
      return false;
    };
  }).run(stop, kTidyInterval);
}

// WAL on its way to layer files may have half, and indexes have the rest. Returns how many
// branches are open.
size_t share_out_memory(const tenant::Registry& registry, store::IndexBudget::Amount budget) {
  const auto tenants = registry.open_tenants();
  std::vector<std::pair<uint64_t, std::shared_ptr<branch::Branch>>> branches;
  for (const auto& tenant : tenants) {
    for (const auto& branch : tenant->open_branches())
      branches.emplace_back(branch->ingester().memory_bytes(), branch);
  }
  std::ranges::sort(branches);
  uint64_t used = 0;
  for (const auto& [bytes, branch] : branches) {
    used += bytes;
    branch->ingester().economize(used > budget.bytes / 2);
  }
  store::IndexBudget::of_the_process().set_limit(
      {budget.bytes - std::min(used, budget.bytes / 2), budget.files});
  return branches.size();
}

void keep_governing(const std::stop_token& stop, const tenant::Registry& registry,
                    const tenant::Tuning& tuning) {
  io::name_thread("varve memory");
  std::mutex mutex;
  std::condition_variable_any never;
  size_t most_open = 0;
  for (std::unique_lock lock(mutex); !stop.stop_requested();
       never.wait_for(lock, stop, kTidyInterval, [] { return false; })) {
    const size_t open = share_out_memory(registry, {tuning.memory_bytes, tuning.open_layer_files});
    most_open = std::max(most_open, open);
    if (2 * open >= most_open) continue;
    // The heap would keep what the closed branches had.
    ::malloc_trim(0);
    most_open = open;
  }
}

}  // namespace

Scheduler::Scheduler(tenant::Registry& registry, const tenant::Tuning& tuning)
    : rewriter_(keep_rewriting, std::ref(registry), std::cref(tuning)),
      tidier_(keep_tidying, std::ref(registry)),
      refresher_(keep_refreshing, std::ref(registry), std::cref(tuning)),
      governor_(keep_governing, std::ref(registry), std::cref(tuning)) {}

}  // namespace varve::maintenance
