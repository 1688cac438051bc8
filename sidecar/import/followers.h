#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "sidecar/import/follower.h"
#include "sidecar/import/initial_copy.h"

namespace varve::importing {

// The followers of all tenants.
class Followers {
 public:
  explicit Followers(tenant::Registry& registry);

  // Makes the tenant, or gives one that follows the same cluster a new address. Returns a warning
  // if a slot stays at the old one.
  std::string follow(const FollowRequest& request);
  std::optional<FollowerStatus> status(const std::string& tenant) const;
  // The same for a tenant whose main branch is followed. It says why, if no follower can start.
  std::optional<FollowerStatus> status_of_followed(const std::string& tenant) const;
  // Reads its source's settings, if it has a source that answers soon.
  void refresh_settings(const std::string& tenant) const;
  // Stops its follower, if it has one, and drops the slot. Returns a warning if that stays.
  std::string end(const std::string& tenant);
  // The same, but the slot stays, for resume() here or in another sidecar.
  void pause(const std::string& tenant);
  // Starts a follower, if the tenant has a source. Only logs a failure.
  void resume(const std::string& tenant);

 private:
  void stop(const std::string& tenant);
  std::shared_ptr<Follower> start(const std::string& tenant);
  bool has_source(const std::string& tenant) const;
  void change_address(const FollowRequest& request);

  tenant::Registry& registry_;
  std::mutex change_mutex_;  // Held while a follower is stopped or started.
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Follower>> followers_;
};

}  // namespace varve::importing
