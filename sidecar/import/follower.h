#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "sidecar/import/settings_watcher.h"
#include "sidecar/import/slot.h"
#include "sidecar/import/source_access.h"
#include "sidecar/tenant/tenant.h"

namespace varve::importing {

struct FollowerStatus {
  std::string address;
  std::string slot;
  bool streaming = false;
  Lsn source_end;
  uint64_t lag_bytes = 0;
  // When the branch was last known to have all of the source's WAL, or the following began.
  std::chrono::steady_clock::time_point current_at = std::chrono::steady_clock::now();
  std::string problem;
};

// A thread that is the standby of a followed server, and files its WAL in the tenant's main branch.
// It reconnects for as long as it lives, until a compute takes the branch over or the WAL cannot be
// followed any further.
class Follower {
 public:
  Follower(std::shared_ptr<tenant::Tenant> tenant, std::shared_ptr<Access> access);

  void stop();
  Access& access() const { return *access_; }
  SettingsWatcher& settings() { return settings_; }
  FollowerStatus status() const;
  // Returns once it streams or has failed to.
  FollowerStatus await_start() const;

 private:
  void run(const std::stop_token& stop);
  void follow(const Cancelled& cancelled);
  void drop_all(const Cancelled& cancelled);
  void sweep(const std::stop_token& stop);
  void choose_timeline(Source& source, const Cancelled& cancelled);
  void stream(Source& source, const Cancelled& cancelled);
  // Lets the source remove the WAL before `lsn`. Returns false if its standing has changed.
  bool release(WalStream& stream, Standing standing, Lsn lsn, const Cancelled& cancelled);

  void update(const std::function<void(FollowerStatus&)>& change);

  io::Disk& disk_;
  std::shared_ptr<tenant::Tenant> tenant_;
  std::shared_ptr<Access> access_;
  SourceRecord record_;
  std::string slot_problem_;  // Why it does not advance.
  Lsn released_;
  std::chrono::steady_clock::time_point released_at_;

  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  FollowerStatus status_;
  SettingsWatcher settings_;
  std::jthread thread_;
  std::jthread sweeper_;  // Of the slots on former servers.
};

// Drops the slot on its server and, as far as they answer, on the former ones. Returns why it
// stays on one of those.
std::string drop_slots(Access& access, const std::string& slot, const Cancelled& cancelled);

}  // namespace varve::importing
