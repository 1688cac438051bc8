// The WAL hook: where Postgres would sync its WAL, send it to the sidecar and wait for that.
#pragma once

#include <cstdint>

#include "common/lsn.h"

namespace varve::wal {

void install_hook();

// In the postmaster, at each initialisation of shared memory. WAL will go on from `head`.
void reset_hook(Lsn head, uint32_t timeline);
// Until this is called, writing WAL is a fatal error.
void allow_writes();

// The end of the last record that the sidecar has made durable.
Lsn durable_head();

// Stops the server if Postgres has flushed WAL that the sidecar does not have. Not in recovery.
void verify_hook();
// The same, cheaply, after each commit and before the client hears of it.
void verify_commit();

}  // namespace varve::wal
