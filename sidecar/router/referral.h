// In a group, a client whose branch is served by another member is relayed to that one's router,
// which logs it in.
#pragma once

#include "sidecar/group/group.h"
#include "sidecar/router/backend.h"

namespace varve::router {

// What the first router knows of the client, and the second cannot see.
struct Referral {
  Client client;
  std::string binding;  // Of the client's own TLS, if it has that.

  // Takes it out of the parameters, if it is there. Throws unless it comes from a member.
  static std::optional<Referral> take(const group::Group* group, Opening& opening);
  // Sends the opening. Throws kUnavailable if that router cannot be reached.
  Wire send(const group::Group& group, const group::MemberRecord& to, Opening opening) const;
};

// Has the other members pass a cancel request on, in case the backend is theirs.
void refer_cancel(const group::Group& group, const std::string& packet);

}  // namespace varve::router
