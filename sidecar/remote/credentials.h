// Credentials for S3, from where Amazon's own tools look for them.
#pragma once

#include "common/times.h"
#include "sidecar/remote/http.h"

namespace varve::remote {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string session_token;
  Time expires = Time::max();
  bool is_from_file = false;  // Which may be rewritten while we run.
};

// From the first source that is set up: variables, a web identity, a profile, a container's role or
// an instance's. Throws kTimedOut if that does not answer.
Credentials find_credentials(Http& http, const std::string& region);

// Renews them in good time. Thread-safe.
class CredentialCache {
 public:
  explicit CredentialCache(std::function<Credentials()> find) : find_(std::move(find)) {}

  Credentials get();

 private:
  void renew();

  std::function<Credentials()> find_;
  std::mutex renewal_mutex_;
  std::mutex mutex_;
  Credentials credentials_{.expires = Time::min()};
  std::exception_ptr failure_;  // Of the last renewal.
  Time renew_at_;
};

}  // namespace varve::remote
