#include "sidecar/group/coordinator.h"

#include "common/branch_ref.h"
#include "common/error.h"

namespace varve::group {
namespace {

constexpr const char* kKeyPrefix = "/varve/1/";

std::shared_ptr<const View> parse_view(const Etcd::Listing& listing) {
  auto view = std::make_shared<View>();
  for (const auto& [key, value] : listing.values) {
    const std::string kind = key.substr(0, key.find('/'));
    const std::string name = key.substr(key.find('/') + 1);
    google::protobuf::MessageLite* record = nullptr;
    if (kind == "group") record = &view->group;
    if (kind == "tokens") record = view->tokens.add_tokens();
    if (kind == "secrets") record = &view->secrets[name];
    if (kind == "members") record = &(view->members[name] = {{}, value.revision}).record;
    if (kind == "tenants") {
      check_name("tenant", name);
      record = &(view->tenants[name] = {{}, value.revision}).record;
    }
    if (record != nullptr && !record->ParseFromString(value.bytes))
      throw Error(Code::kRefused, "etcd's key \"{}{}\" is malformed", kKeyPrefix, key);
  }
  return view;
}

}  // namespace

const Assignment* View::assignment(const std::string& tenant) const {
  const auto found = tenants.find(tenant);
  return found == tenants.end() ? nullptr : &found->second.record;
}

const MemberRecord* View::member(const std::string& id) const {
  const auto found = members.find(name_in(id));
  return found == members.end() || found->second.record.id() != id ? nullptr
                                                                   : &found->second.record;
}

Coordinator::Reading Coordinator::reading() const {
  const std::lock_guard lock(mutex_);
  return reading_;
}

void Coordinator::refresh() {
  const Instant asked_at = Clock::now();
  const std::lock_guard one_at_a_time(refresh_mutex_);
  // Those who have waited together share one reading.
  if (tried_at_ <= asked_at) {
    tried_at_ = Clock::now();
    Reading next = reading();
    try {
      next.has_answered = false;
      const bool has_changed = etcd_.version() != version_;
      next.has_answered = true;
      if (has_changed) {
        const Etcd::Listing listing = etcd_.list(kKeyPrefix);
        const auto view = parse_view(listing);
        on_change_(*view);
        next.view = view;
        version_ = listing.version;
      }
      next.at = tried_at_;
      next.problem.clear();
      failure_ = nullptr;
    } catch (const std::exception& error) {
      next.problem = error.what();
      failure_ = std::current_exception();
      version_.clear();
    }
    const std::lock_guard lock(mutex_);
    reading_ = std::move(next);
  }
  if (failure_) std::rethrow_exception(failure_);
}

bool Coordinator::compare_and_swap(const std::string& key, int64_t revision,
                                   const google::protobuf::MessageLite* next) {
  const std::string bytes = next != nullptr ? next->SerializeAsString() : "";
  const bool has_swapped =
      etcd_.compare_and_swap(kKeyPrefix + key, revision, next ? &bytes : nullptr);
  refresh();
  return has_swapped;
}

void Coordinator::set(const std::string& key, const google::protobuf::MessageLite* value) {
  if (value != nullptr) {
    etcd_.put(kKeyPrefix + key, value->SerializeAsString());
  } else {
    etcd_.remove(kKeyPrefix + key);
  }
  refresh();
}

void Coordinator::found(const GroupRecord& group) { compare_and_swap("group", 0, &group); }

bool Coordinator::swap_tenant(const std::string& tenant, int64_t revision, const Assignment* next) {
  return compare_and_swap("tenants/" + tenant, revision, next);
}

bool Coordinator::swap_member(const std::string& name, int64_t revision, const MemberRecord* next) {
  return compare_and_swap("members/" + name, revision, next);
}

void Coordinator::set_secrets(const std::string& tenant, const Secrets* secrets) {
  set("secrets/" + tenant, secrets);
}

void Coordinator::set_token(const std::string& id, const TokenRecord* token) {
  set("tokens/" + id, token);
}

}  // namespace varve::group
