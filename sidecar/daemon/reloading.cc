#include "sidecar/daemon/reloading.h"
#include <sys/resource.h>
#include <array>
#include "common/error.h"
#include "sidecar/io/logging.h"
#include "sidecar/store/index_budget.h"

namespace varve::daemon {
namespace {

constexpr auto kReloadedKeys = std::to_array<std::string_view>(
    {"follow.max_retained_wal", "follow.skeleton_distance", "gc.interval", "idle_after",
     "log.format", "log.slow_read", "max_open_layers", "memory_limit", "router.idle_timeout",
     "router.max_servers", "router.memory_limit"});

std::string text_of(const Config& config, const std::string& key) {
  return config.given.contains(key) ? config.given.at(key) : "";
}

}  // namespace

void tune(const Config& config, tenant::Tuning& tuning) {
  log::use_json(config.logs_json);
  tuning.idle_after = config.idle_after;
  tuning.slow_read = config.slow_read;
  tuning.gc_interval = config.gc_interval;
  tuning.skeleton_distance_bytes = config.skeleton_distance_bytes;
  tuning.max_retained_wal_bytes = config.max_retained_wal_bytes;
  tuning.memory_bytes = config.memory_limit_bytes;
  // Half of the descriptors are left for connections.
  rlimit files{RLIM_INFINITY};
  ::getrlimit(RLIMIT_NOFILE, &files);
  tuning.open_layer_files = std::min<uint64_t>(config.max_open_layers, files.rlim_cur / 2);
  store::IndexBudget::of_the_process().set_limit({tuning.memory_bytes, tuning.open_layer_files});
}

std::vector<std::string> settings_awaiting_restart(const std::filesystem::path& home,
                                                   const std::vector<std::string>& overrides,
                                                   const Config& started_with) {
  std::vector<std::string> keys;
  try {
    const Config config = Config::load(home, overrides);
    for (const std::string& key : Config::keys()) {
      if (std::ranges::count(kReloadedKeys, key) == 0 &&
          text_of(config, key) != text_of(started_with, key))
        keys.push_back(key);
    }
  } catch (const Error&) {
    // "varve reload" and "varve doctor" read the files themselves, and name the mistake.
  }
  return keys;
}

void reload(const std::filesystem::path& home, const std::vector<std::string>& overrides,
            const Config& started_with, const std::function<void(const Config&)>& apply) {
  try {
    apply(Config::load(home, overrides));
    for (const std::string& key : settings_awaiting_restart(home, overrides, started_with))
      log::warn("{} changes only at a restart", key);
    log::info("reloaded the settings");
  } catch (const Error& error) {
    log::error("the settings stay as they were: {}. {}", error.what(), error.hint());
  }
}

}  // namespace varve::daemon
