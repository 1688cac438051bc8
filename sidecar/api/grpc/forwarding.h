// In a group, passes a call on to the member that it is for.
#pragma once

#include <absl/functional/function_ref.h>

#include "sidecar/api/grpc/dialer.h"
#include "sidecar/control/caller.h"

namespace varve::api {

// For whom a member makes a call: "owner", "guest", or a server's TENANT/BRANCH/ID.
inline constexpr const char* kOnBehalfKey = "varve-on-behalf";

// Empty if it has none.
std::string_view metadata_of(const grpc::ServerContext& call, const char* key);

class Forwarder {
 public:
  using Message = google::protobuf::Message;
  using Send = absl::FunctionRef<void(const Message&)>;

  // A call of any shape. `request` is its first, and `read_next` replaces that until it gives
  // false. `response` is where each is read to.
  struct Exchange {
    Message& request;
    absl::FunctionRef<bool()> read_next;
    Message& response;
    Send send;
  };

  // The sidecar must be in a group.
  Forwarder(const control::Caller& caller, const Dialer& dialer, const grpc::ServerContext& call,
            const char* method);

  // Returns false if the call is for this member.
  bool pass_on(const Exchange& exchange) const;
  // For a call that is about all tenants, after this member has done its part. A member that fails
  // is left out.
  void ask_others(const Message& request, Message& response, Send send) const;

 private:
  class Upstream;

  group::Group::Route route(const Message& request, const std::string& tenant) const;

  const control::Caller& caller_;
  group::Group& group_;
  const Dialer& dialer_;
  const grpc::ServerContext& call_;
  const google::protobuf::MethodDescriptor& method_;
  bool was_forwarded_;
};

}  // namespace varve::api
