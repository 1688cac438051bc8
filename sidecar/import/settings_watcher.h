#pragma once

#include <condition_variable>
#include <thread>

#include "sidecar/import/source_access.h"
#include "sidecar/tenant/tenant.h"

namespace varve::importing {

// As lines of postgresql.conf.
std::string portable_settings_of(Source& source);

// Keeps a followed server's settings current in the tenant's catalog. No WAL tells of a change, so
// it asks now and then.
class SettingsWatcher {
 public:
  // It asks only while `is_reachable`.
  SettingsWatcher(tenant::Tenant& tenant, Access& access, std::function<bool()> is_reachable);

  // Asks now, and waits a moment for the answer.
  void refresh();
  void stop() { thread_ = {}; }

 private:
  void run(const std::stop_token& stop);
  void ask(const Cancelled& cancelled);

  tenant::Tenant& tenant_;
  Access& access_;
  std::function<bool()> is_reachable_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  uint64_t wanted_ = 0;
  uint64_t done_ = 0;
  std::jthread thread_;
};

}  // namespace varve::importing
