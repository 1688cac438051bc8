// The tokens that this sidecar has given out.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "sidecar/tenant/metadata.h"

namespace varve::service {

struct Grant {
  explicit Grant(tenant::TokenRecord its_record) : record(std::move(its_record)) {}

  const tenant::TokenRecord record;
  std::atomic<bool> is_revoked = false;
  std::atomic<int> calls = 0;  // Under way.
};

class Tokens {
 public:
  Tokens(io::Disk& disk, io::Path home);

  // Fills in the record's id, hash and time, and returns the token.
  std::string create(tenant::TokenRecord& record);
  std::vector<tenant::TokenRecord> list() const;
  // Says whether there was any.
  bool revoke_if(const std::function<bool(const tenant::TokenRecord&)>& is_doomed);
  // Null if it is not one of ours.
  std::shared_ptr<Grant> find(std::string_view token) const;

 private:
  using Grants = std::map<std::string, std::shared_ptr<Grant>>;  // By hash.

  Grants grants() const;
  void store(Grants next);

  io::Disk& disk_;
  io::Path home_;
  std::mutex change_mutex_;
  mutable std::mutex mutex_;
  Grants grants_;
};

}  // namespace varve::service
