#include "sidecar/tenant/janitor.h"

#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"
#include "sidecar/tenant/maintenance.h"
#include "sidecar/tenant/rolling.h"

namespace varve::tenant {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kCompactionInterval = 200ms;
// A patrol rests for at least this long for each tenant, so that idle ones cost little.
constexpr auto kRestPerTenant = 2ms;
constexpr auto kTidyInterval = 1s;
constexpr auto kRetryInterval = 10s;

bool has_left(Registry& registry, const std::string& name) {
  try {
    return !registry.find(name)->gate().is_open();
  } catch (const Error& error) {
    return error.code() == Code::kNotFound;
  } catch (const std::exception&) {
    return false;
  }
}

// Open layers may have half, and indexes have the rest.
void share_out_memory(const Registry& registry, store::IndexBudget::Amount budget) {
  const auto tenants = registry.open_tenants();
  std::vector<std::pair<uint64_t, std::shared_ptr<Branch>>> branches;
  for (const auto& tenant : tenants) {
    for (const auto& branch : tenant->open_branches())
      branches.emplace_back(branch->ingester().open_bytes(), branch);
  }
  std::ranges::sort(branches);
  uint64_t kept = 0;
  for (const auto& [bytes, branch] : branches) {
    if (kept + bytes <= budget.bytes / 2) {
      kept += bytes;
    } else {
      branch->ingester().flush_soon();
    }
  }
  store::IndexBudget::of_the_process().set_limit({budget.bytes - kept, budget.files});
}

// Gives each tenant a turn at `job`, at once again if any had work, and otherwise after `interval`.
void patrol(Registry& registry, const std::stop_token& stop, Clock::duration interval,
            const std::function<bool(Tenant&)>& job) {
  struct Trouble {
    std::string message;
    Clock::time_point retry_at;
  };
  std::map<std::string, Trouble> troubles;
  std::mutex mutex;
  std::condition_variable_any never;
  for (bool was_working = false; !stop.stop_requested();) {
    bool worked = false;
    const std::vector<std::string> names = registry.names();
    for (const std::string& name : names) {
      if (const auto found = troubles.find(name);
          found != troubles.end() && Clock::now() < found->second.retry_at)
        continue;
      try {
        worked |= job(*registry.find(name));
        troubles.erase(name);
      } catch (const std::exception& error) {
        if (stop.stop_requested()) return;
        if (has_left(registry, name)) continue;
        if (troubles[name].message != error.what())
          log::error("background work on {}: {}", name, error.what());
        troubles[name] = {error.what(), Clock::now() + kRetryInterval};
      }
    }
    if (std::exchange(was_working, worked) && !worked) give_back_memory();
    std::unique_lock lock(mutex);
    if (!worked)
      never.wait_for(lock, stop,
                     std::max<Clock::duration>(interval, kRestPerTenant * std::ssize(names)),
                     [] { return false; });
  }
}

}  // namespace

Janitor::Janitor(Registry& registry, const Options& options)
    : rewriter_([&registry, gc_interval = options.gc_interval](const std::stop_token& stop) {
        io::name_thread("varve compact");
        std::map<std::string, Clock::time_point> collected_at;
        patrol(registry, stop, kCompactionInterval, [&](Tenant& tenant) {
          // Spread out, so that tenants that were opened together are not all collected together.
          const auto stagger = gc_interval * (std::hash<std::string>()(tenant.name()) % 64) / 128;
          Clock::time_point& last =
              collected_at.try_emplace(tenant.name(), Clock::now() + stagger).first->second;
          if (Clock::now() >= last + gc_interval) {
            last = Clock::now();
            tenant.visit([&] { collect_garbage(tenant, false, stop); });
          }
          return compact_some(tenant, stop);
        });
      }),
      tidier_([&registry](const std::stop_token& stop) {
        patrol(registry, stop, kTidyInterval, [](Tenant& tenant) {
          tenant.tidy();
          return false;
        });
      }),
      roller_([&registry, distance = options.skeleton_distance_bytes](const std::stop_token& stop) {
        patrol(registry, stop, kTidyInterval, [&](Tenant& tenant) {
          roll_skeleton(tenant, distance, stop);
          return false;
        });
      }),
      governor_([&registry, budget = options.budget](const std::stop_token& stop) {
        io::name_thread("varve memory");
        std::mutex mutex;
        std::condition_variable_any never;
        for (std::unique_lock lock(mutex); !stop.stop_requested();
             never.wait_for(lock, stop, kTidyInterval, [] { return false; }))
          share_out_memory(registry, budget);
      }) {}

}  // namespace varve::tenant
