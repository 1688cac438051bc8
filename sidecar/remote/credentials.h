#pragma once

#include <string>

namespace varve::remote {

struct Credentials {
  std::string key_id;
  std::string secret;
  std::string session_token;
};

// From the AWS_* variables, or else the profile in the shared credentials file. Throws if neither
// has any.
Credentials find_credentials();

}  // namespace varve::remote
