#include "sidecar/control/token_store.h"

#include <algorithm>

#include "common/point.h"
#include "common/posix.h"
#include "sidecar/io/digest.h"
#include "sidecar/io/reserve.h"

namespace varve::control {
namespace {

constexpr Document<TokenList> kTokensFile{"tokens", {"VARVETOK", 1, "tokens file"}};

// Each takes a thread. A server makes up to three for each of its processes.
constexpr size_t kMaxCallsPerToken = 4000;

}  // namespace

std::shared_ptr<void> Grant::begin_call(std::function<void()> cancel) {
  const std::lock_guard lock(mutex_);
  require_unrevoked();
  if (calls_.size() == kMaxCallsPerToken)
    throw Error(Code::kRefused, "the token already has {} calls under way", kMaxCallsPerToken);
  calls_.emplace_front(std::this_thread::get_id(), std::move(cancel));
  return {nullptr, [this, call = calls_.begin()](void*) {
            const std::lock_guard ending(mutex_);
            calls_.erase(call);
          }};
}

void Grant::revoke() {
  const std::lock_guard lock(mutex_);
  is_revoked_ = true;
  for (const auto& [thread, cancel] : calls_) {
    if (thread != std::this_thread::get_id()) cancel();
  }
}

void Grant::require_unrevoked() const {
  if (is_revoked_) throw Error(Code::kUnauthenticated, "the token has been revoked");
}

Tokens::Tokens(io::Disk& disk, io::Path home) : disk_(disk), home_(std::move(home)) {
  if (!disk_.has(home_ / kTokensFile.name)) return;
  const TokenList stored = kTokensFile.read(disk_, home_);
  for (const auto& record : stored.tokens())
    grants_[record.hash()] = std::make_shared<Grant>(record);
}

Tokens::Grants Tokens::grants() const {
  const std::lock_guard lock(mutex_);
  return grants_;
}

void Tokens::store(Grants next) {
  TokenList stored;
  for (const auto& [hash, grant] : next) *stored.add_tokens() = grant->record();
  kTokensFile.write(disk_, home_, stored);
  const std::lock_guard lock(mutex_);
  grants_.swap(next);
}

std::string Tokens::create(TokenRecord& record) {
  record.set_id(random_id().substr(0, 12));
  std::string token = fmt::format("varve_{}_{}", record.id(), random_id());
  record.set_hash(io::sha256(token));
  record.set_created_us(to_us(now()));
  if (share_) {
    share_(record.id(), &record);
    return token;
  }

  const std::lock_guard change(change_mutex_);
  Grants next = grants();
  next[record.hash()] = std::make_shared<Grant>(record);
  store(std::move(next));
  return token;
}

std::vector<TokenRecord> Tokens::list() const {
  std::vector<TokenRecord> records;
  for (const auto& [hash, grant] : grants()) records.push_back(grant->record());
  std::ranges::sort(records, {}, &TokenRecord::created_us);
  return records;
}

bool Tokens::revoke_if(const std::function<bool(const TokenRecord&)>& is_doomed) {
  std::unique_lock change(change_mutex_);
  Grants next = grants();
  std::vector<std::string> ids;
  std::erase_if(next, [&](const auto& each) {
    if (!is_doomed(each.second->record())) return false;
    each.second->revoke();  // Even if the write fails.
    ids.push_back(each.second->record().id());
    return true;
  });
  if (share_) {
    change.unlock();
    for (const std::string& id : ids) share_(id, nullptr);
  } else if (!ids.empty()) {
    store(std::move(next));
  }
  return !ids.empty();
}

void Tokens::share_revocations() const {
  for (const auto& [hash, grant] : grants()) {
    if (grant->is_revoked()) share_(grant->record().id(), nullptr);
  }
}

void Tokens::replace(const TokenList& list) {
  const std::lock_guard change(change_mutex_);
  Grants last = grants();
  Grants next;
  bool has_new = false;
  for (const TokenRecord& record : list.tokens()) {
    auto kept = last.extract(record.hash());
    has_new |= kept.empty();
    next[record.hash()] = kept ? kept.mapped() : std::make_shared<Grant>(record);
  }
  for (const auto& [hash, grant] : last) grant->revoke();
  const io::Reserve room;
  if (has_new || !last.empty()) store(std::move(next));
}

std::shared_ptr<Grant> Tokens::with_id(const std::string& id) const {
  for (const auto& [hash, grant] : grants()) {
    if (grant->record().id() == id) return grant;
  }
  return nullptr;
}

std::shared_ptr<Grant> Tokens::find(std::string_view token) const {
  const std::string hash = io::sha256(token);
  const std::lock_guard lock(mutex_);
  const auto found = grants_.find(hash);
  return found == grants_.end() ? nullptr : found->second;
}

}  // namespace varve::control
