#pragma once

#include <chrono>
#include <string_view>

namespace varve::client {

// Decides how long a call waits for the sidecar.
class Patience {
 public:
  static constexpr std::chrono::milliseconds kInterval{50};

  // Called after each interval without progress. `failure` is empty if the sidecar is merely slow.
  // Throws to give up.
  virtual void still_waiting(std::string_view failure) = 0;

  // Polls the socket for one interval. Returns the events that came, or calls still_waiting().
  int wait_for(int socket, int events);

 protected:
  ~Patience() = default;
};

}  // namespace varve::client
