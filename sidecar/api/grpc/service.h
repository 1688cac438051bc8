// proto/varve.proto over gRPC. Each call goes to its operation, on a thread of its own.
#pragma once

#include "proto/varve.grpc.pb.h"
#include "sidecar/api/channel/channels.h"
#include "sidecar/api/grpc/dialer.h"
#include "sidecar/control/caller.h"

namespace varve::api {

// The sidecar's own user needs no token. The servers that it starts have a kind of their own.
enum class Audience { kOwner, kGuests, kServers };

std::unique_ptr<grpc::Service> make_service(control::Parts& parts, Channels& channels,
                                            const Dialer& dialer, Audience audience);

}  // namespace varve::api
