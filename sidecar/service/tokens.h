// The tokens that this sidecar has given out.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include <grpcpp/server_context.h>
#include <thread>
#include "sidecar/tenant/metadata.h"

namespace varve::service {

// A token, and the calls that are under way with it.
class Grant {
 public:
  explicit Grant(tenant::TokenRecord record) : record_(std::move(record)) {}

  const tenant::TokenRecord& record() const { return record_; }

  // Throws if the token is revoked, or has too many calls.
  void begin_call(grpc::ServerContext& call);
  void end_call(grpc::ServerContext& call);

  // Cancels its calls, except the one that is doing this.
  void revoke();
  void require_unrevoked() const;

 private:
  tenant::TokenRecord record_;
  std::atomic<bool> is_revoked_ = false;
  std::mutex mutex_;
  std::map<grpc::ServerContext*, std::thread::id> calls_;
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
