// What a group keeps in etcd, and this member's last view of that.
#pragma once

#include <mutex>

#include "sidecar/group/etcd.h"
#include "sidecar/group/group.pb.h"
#include "sidecar/group/timing.h"
#include "sidecar/metadata/records.pb.h"

namespace varve::group {

inline std::string name_in(const std::string& id) { return id.substr(0, id.find('/')); }

struct View {
  template <typename Record>
  struct Stored {
    Record record;
    int64_t revision = 0;
  };

  // These are null if there is none.
  const Assignment* assignment(const std::string& tenant) const;
  const MemberRecord* member(const std::string& id) const;

  // Empty until etcd has been read, and then until a member has founded the group.
  GroupRecord group;
  std::map<std::string, Stored<MemberRecord>> members;  // By name.
  std::map<std::string, Stored<Assignment>> tenants;
  std::map<std::string, Secrets> secrets;  // By tenant.
  TokenList tokens;
};

// Thread-safe. Each write is followed by a refresh.
class Coordinator {
 public:
  struct Reading {
    std::shared_ptr<const View> view = std::make_shared<View>();
    Instant at;  // It was current then, or later.
    std::string problem = "etcd has not been read yet";
    bool has_answered = false;  // If there is a problem all the same, it is this member's own.
  };

  // `on_change` is given each new view, in order, before anybody else sees it.
  Coordinator(Etcd& etcd, std::function<void(const View&)> on_change)
      : etcd_(etcd), on_change_(std::move(on_change)) {}

  Reading reading() const;
  std::shared_ptr<const View> view() const { return reading().view; }
  void refresh();

  // Does nothing if there is a group.
  void found(const GroupRecord& group);
  // These take null to remove.
  bool swap_tenant(const std::string& tenant, int64_t revision, const Assignment* next);
  bool swap_member(const std::string& name, int64_t revision, const MemberRecord* next);
  void set_secrets(const std::string& tenant, const Secrets* secrets);
  void set_token(const std::string& id, const TokenRecord* token);

 private:
  bool compare_and_swap(const std::string& key, int64_t revision,
                        const google::protobuf::MessageLite* next);
  void set(const std::string& key, const google::protobuf::MessageLite* value);

  Etcd& etcd_;
  std::function<void(const View&)> on_change_;
  std::mutex refresh_mutex_;
  std::string version_;
  Instant tried_at_;
  std::exception_ptr failure_;
  mutable std::mutex mutex_;
  Reading reading_;
};

}  // namespace varve::group
