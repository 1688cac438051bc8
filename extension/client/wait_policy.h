#pragma once

#include <chrono>
#include <string_view>
#include <thread>

#include "common/error.h"

namespace varve::client {

inline bool is_absence(Code code) { return code == Code::kUnavailable; }

// Decides how long a call waits for the sidecar.
class WaitPolicy {
 public:
  static constexpr std::chrono::milliseconds kInterval{50};

  // Called after each interval without progress. `failure` is empty if the sidecar is merely slow.
  // Throws to give up.
  virtual void still_waiting(std::string_view failure) = 0;

  // Whether the server has been given another sidecar since this was last asked.
  virtual bool has_moved() { return false; }

  // Polls the socket for one interval. Returns the events that came, or calls still_waiting().
  // After a move it throws kUnavailable, as though the connection had broken.
  int wait_for(int socket, int events);

  template <typename Attempt>
  auto retry(bool (*worth_retrying)(Code), Attempt attempt) {
    // The first failure may be just a stream that outlived the last sidecar.
    for (bool first = true;; first = false) {
      try {
        return attempt();
      } catch (const Error& error) {
        if (!worth_retrying(error.code())) throw;
        if (first) continue;
        still_waiting(error.what());
      }
      std::this_thread::sleep_for(kInterval);
    }
  }

 protected:
  ~WaitPolicy() = default;
};

}  // namespace varve::client
