// Stops a server that has had no client for a while.
#pragma once

namespace varve {

// varve.idle_timeout. 0 is for never.
inline int idle_timeout_s = 0;

// In the postmaster: once, and at each initialisation of shared memory.
void watch_clients();
void reset_clients();

// For a worker to call now and then.
void stop_if_idle();

}  // namespace varve
