#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "sidecar/ingest/wal_stream.h"
#include "sidecar/tenant/tenant.h"

namespace varve::tenant {

struct FollowerStatus {
  std::string address;
  std::string slot;
  bool streaming = false;
  Lsn source_end;
  std::string problem;
};

// A thread that is the standby of a followed server, and files its WAL in the tenant's main branch.
// It reconnects for as long as it lives, until a compute takes the branch over or the WAL cannot be
// followed any further.
class Follower {
 public:
  explicit Follower(std::shared_ptr<Tenant> tenant);

  void stop() { thread_ = {}; }
  FollowerStatus status() const;
  // Returns once it streams or has failed to.
  FollowerStatus await_start() const;

 private:
  void run(const std::stop_token& stop);
  void follow(const Cancelled& cancelled);
  void choose_timeline(ingest::Source& source, const Cancelled& cancelled);
  void stream(ingest::Source& source, const Cancelled& cancelled);

  void update(const std::function<void(FollowerStatus&)>& change);

  io::Disk& disk_;
  std::shared_ptr<Tenant> tenant_;
  SourceRecord record_;

  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  FollowerStatus status_;
  std::jthread thread_;
};

// Does nothing if it is gone already. Without `wait`, one that is in use is an error.
void drop_slot(const SourceRecord& record, bool wait, const Cancelled& cancelled);

}  // namespace varve::tenant
