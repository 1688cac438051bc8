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
    for (const std::string& name : registry.names()) {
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
    if (!worked) never.wait_for(lock, stop, interval, [] { return false; });
  }
}

}  // namespace

Janitor::Janitor(Registry& registry, std::chrono::microseconds gc_interval,
                 uint64_t skeleton_distance_bytes)
    : rewriter_([&registry, gc_interval](const std::stop_token& stop) {
        io::name_thread("varve compact");
        std::map<std::string, Clock::time_point> collected_at;
        patrol(registry, stop, kCompactionInterval, [&](Tenant& tenant) {
          Clock::time_point& last =
              collected_at.try_emplace(tenant.name(), Clock::now()).first->second;
          if (Clock::now() >= last + gc_interval) {
            last = Clock::now();
            collect_garbage(tenant, false, stop);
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
      roller_([&registry, skeleton_distance_bytes](const std::stop_token& stop) {
        patrol(registry, stop, kTidyInterval, [&](Tenant& tenant) {
          roll_skeleton(tenant, skeleton_distance_bytes, stop);
          return false;
        });
      }) {}

}  // namespace varve::tenant
