#include "sidecar/api/http/sessions.h"

#include "common/posix.h"
#include "sidecar/io/digest.h"

namespace varve::api {
namespace {

constexpr int kMostSessionsPerGrant = 32;

}  // namespace

std::string Sessions::open(Grant grant) {
  std::string secret = random_id();
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(sessions_, grant, &Session::grant) == kMostSessionsPerGrant)
    sessions_.erase(std::ranges::find(sessions_, grant, &Session::grant));
  sessions_.push_back(
      {io::sha256(secret), std::move(grant), std::chrono::steady_clock::now() + lifetime_});
  return secret;
}

std::list<Sessions::Session>::iterator Sessions::place_of(std::string_view secret) {
  sessions_.remove_if([time = std::chrono::steady_clock::now()](const Session& each) {
    return each.ends < time || (each.grant && each.grant->is_revoked());
  });
  return std::ranges::find(sessions_, io::sha256(secret), &Session::hash);
}

std::optional<Sessions::Grant> Sessions::find(std::string_view secret) {
  const std::lock_guard lock(mutex_);
  const auto found = place_of(secret);
  return found == sessions_.end() ? std::nullopt : std::optional(found->grant);
}

std::optional<Sessions::Grant> Sessions::take(std::string_view secret) {
  const std::lock_guard lock(mutex_);
  const auto found = place_of(secret);
  if (found == sessions_.end()) return std::nullopt;
  Grant grant = found->grant;
  sessions_.erase(found);
  return grant;
}

}  // namespace varve::api
