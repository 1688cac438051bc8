#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "sidecar/compute/connection.h"

namespace varve::control {

// Idle sessions on past servers. To connect would take longer than a lookup does.
class PastSessions {
 public:
  struct Session {
    pid_t server = 0;
    uint32_t database = 0;
    compute::Connection connection;
  };

  std::optional<Session> take(pid_t server, uint32_t database) {
    const std::lock_guard lock(mutex_);
    idle_.remove_if([](const Session& each) { return each.connection.was_closed(); });
    const auto found = std::ranges::find_if(idle_, [&](const Session& each) {
      return each.server == server && each.database == database;
    });
    if (found == idle_.end()) return std::nullopt;
    Session taken = std::move(*found);
    idle_.erase(found);
    return taken;
  }

  void give_back(Session session) {
    const std::lock_guard lock(mutex_);
    idle_.push_front(std::move(session));
    if (idle_.size() > kMostIdle) idle_.pop_back();
  }

 private:
  static constexpr size_t kMostIdle = 16;

  std::mutex mutex_;
  std::list<Session> idle_;
};

}  // namespace varve::control
