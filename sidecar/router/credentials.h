// What the router's sessions share for checking passwords.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "common/route.h"
#include "sidecar/compute/signing_key.h"
#include "sidecar/router/scram.h"

namespace varve::router {

class Credentials {
 public:
  explicit Credentials(const compute::SigningKey& key) : key_(key) {}

  // For a role or a branch that is not there. It looks like any other, and no proof is right.
  Verifier decoy(const Route& route, const std::string& role) const;
  Verifier of_url(const Route& route, const std::string& role, const std::string& password);

  // A host is suspect from a failed login until a good one. Its challenges then all take the same
  // time, which would otherwise show what exists.
  bool is_suspect(const std::string& host) const;
  void note_login(const std::string& host, bool succeeded);

 private:
  const compute::SigningKey& key_;
  mutable std::mutex mutex_;
  std::map<std::string, Verifier> derived_;  // By salt and password. Each takes 2 ms.
  std::set<std::string> suspects_;
};

}  // namespace varve::router
