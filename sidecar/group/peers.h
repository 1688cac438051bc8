// The other members: how to reach them, and which of them answer.
#pragma once

#include <condition_variable>
#include <thread>

#include "sidecar/group/connection.h"
#include "sidecar/group/coordinator.h"

namespace varve::group {

Request request_to(const std::string& id, Request::Kind kind, const std::string& tenant = "");

// Pings each member, on a thread of its own. Thread-safe.
class Peers {
 public:
  Peers(std::string self, const Coordinator& coordinator, std::shared_ptr<Identity> identity)
      : self_(std::move(self)), coordinator_(coordinator), identity_(std::move(identity)) {}

  const std::string& self() const { return self_; }
  // Starts and ends threads to match the view. For one thread.
  void update(const View& view);
  // Pings them all now.
  void hurry();

  bool is_up(const std::string& id) const;
  // It is up, and its last ping did not fail.
  bool is_answering(const std::string& id) const;
  // Empty unless it is up.
  Reply last_reply(const std::string& id) const;
  std::string problem(const std::string& id) const;
  // See Leader::review(). Those with the fewest copies come first.
  std::vector<std::string> candidates(const View& view) const;

  // Throws unless it is a member.
  std::unique_ptr<Connection> connect(const std::string& id) const;
  // It gives up sooner if the member goes down.
  Reply call(const Request& request, Clock::duration timeout) const;

 private:
  struct Contact {
    Instant heard_at;
    Reply reply;
    std::string problem;
  };

  void keep_pinging(const std::stop_token& stop, const std::string& id);

  std::string self_;
  const Coordinator& coordinator_;
  std::shared_ptr<Identity> identity_;
  mutable std::mutex mutex_;
  std::condition_variable_any hurried_;
  uint64_t hurries_ = 0;
  std::map<std::string, Contact> contacts_;
  std::map<std::string, std::jthread> threads_;
};

}  // namespace varve::group
