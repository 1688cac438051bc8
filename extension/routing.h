// Takes the clients that the router hands over. common/handoff.h has the protocol.
#pragma once

namespace varve {

// In the postmaster.
void take_routed_clients();

}  // namespace varve
