#pragma once

#include <optional>

#include "sidecar/control/token_store.h"

namespace varve::api {

// Random secrets that each stand for a grant, for a time. They are kept only in memory, as hashes.
// Thread-safe.
class Sessions {
 public:
  // Null for the sidecar's own user.
  using Grant = std::shared_ptr<control::Grant>;

  explicit Sessions(std::chrono::seconds lifetime) : lifetime_(lifetime) {}

  std::chrono::seconds lifetime() const { return lifetime_; }
  // If the grant has too many, its oldest ends.
  std::string open(Grant grant);
  std::optional<Grant> find(std::string_view secret);
  // The same, and ends it.
  std::optional<Grant> take(std::string_view secret);

 private:
  struct Session {
    std::string hash;
    Grant grant;
    std::chrono::steady_clock::time_point ends;
  };

  std::list<Session>::iterator place_of(std::string_view secret);

  std::chrono::seconds lifetime_;
  std::mutex mutex_;
  std::list<Session> sessions_;  // Oldest first.
};

}  // namespace varve::api
