// The tokens that this sidecar has given out.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "sidecar/metadata/files.h"

namespace varve::control {

// A token, and the calls that are under way with it.
class Grant {
 public:
  explicit Grant(TokenRecord record, std::string branch_id = "")
      : record_(std::move(record)), branch_id_(std::move(branch_id)) {}

  const TokenRecord& record() const { return record_; }
  // Set for a server that the sidecar has started, which may use just that branch.
  const std::string& branch_id() const { return branch_id_; }

  // Throws if the token is revoked, or has too many calls. The call lasts as long as the result.
  std::shared_ptr<void> begin_call(std::function<void()> cancel);

  // Cancels its calls, except the one that is doing this.
  void revoke();
  bool is_revoked() const { return is_revoked_; }
  void require_unrevoked() const;

 private:
  TokenRecord record_;
  std::string branch_id_;
  std::atomic<bool> is_revoked_ = false;
  std::mutex mutex_;
  std::list<std::pair<std::thread::id, std::function<void()>>> calls_;
};

class Tokens {
 public:
  // Has a group store a token, or with null revoke it, and then call replace().
  using Share = std::function<void(const std::string& id, const TokenRecord*)>;

  Tokens(io::Disk& disk, io::Path home);

  // Before any call is taken.
  void share_through(Share share) { share_ = std::move(share); }
  void replace(const TokenList& list);
  // Tries again where a revocation could not be shared.
  void share_revocations() const;

  // Fills in the record's id, hash and time, and returns the token.
  std::string create(TokenRecord& record);
  std::vector<TokenRecord> list() const;
  // Says whether there was any.
  bool revoke_if(const std::function<bool(const TokenRecord&)>& is_doomed);
  // Null if it is not one of ours.
  std::shared_ptr<Grant> find(std::string_view token) const;
  std::shared_ptr<Grant> with_id(const std::string& id) const;

 private:
  using Grants = std::map<std::string, std::shared_ptr<Grant>>;  // By hash.

  Grants grants() const;
  void store(Grants next);

  io::Disk& disk_;
  io::Path home_;
  Share share_;
  std::mutex change_mutex_;
  mutable std::mutex mutex_;
  Grants grants_;
};

}  // namespace varve::control
