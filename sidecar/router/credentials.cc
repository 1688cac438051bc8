#include "sidecar/router/credentials.h"

#include "sidecar/io/digest.h"

namespace varve::router {
namespace {

constexpr size_t kMostRemembered = 4096;

}  // namespace

Verifier Credentials::decoy(const Route& route, const std::string& role) const {
  return {.salt = io::from_hex(key_.sign({"salt", route.prefix(), role}))};
}

Verifier Credentials::of_url(const Route& route, const std::string& role,
                             const std::string& password) {
  const std::string salt = decoy(route, role).salt;
  std::unique_lock lock(mutex_);
  if (const auto known = derived_.find(salt + password); known != derived_.end())
    return known->second;
  lock.unlock();
  const Verifier verifier = Verifier::derive(password, salt);
  lock.lock();
  if (derived_.size() == kMostRemembered) derived_.erase(derived_.begin());
  return derived_[salt + password] = verifier;
}

bool Credentials::is_suspect(const std::string& host) const {
  const std::lock_guard lock(mutex_);
  return suspects_.contains(host);
}

void Credentials::note_login(const std::string& host, bool succeeded) {
  const std::lock_guard lock(mutex_);
  suspects_.erase(host);
  if (succeeded) return;
  if (suspects_.size() == kMostRemembered) suspects_.erase(suspects_.begin());
  suspects_.insert(host);
}

}  // namespace varve::router
