// The WAL hook: where Postgres would sync its WAL, send it to the sidecar and wait for that.
#pragma once

#include <cstdint>
#include <functional>

#include "common/lsn.h"

namespace varve::wal {

void install_hook(bool is_plain);

// In the postmaster, at each initialisation of shared memory. The hook then does nothing.
void reset_hook();
// Before any other process runs. WAL will go on from `head`.
void send_from(Lsn head, uint32_t timeline);

// These switch a running server, and call `commit` at a moment when no WAL is being written, and
// all that was flushed is durable both in the sidecar and in pg_wal.
void begin_sending(Lsn head, uint32_t timeline, const std::function<void()>& commit);
void end_sending(const std::function<void()>& commit);

// A sidecar that has taken the tenant over may lack WAL that the last one acknowledged.
void send_again();
// For WAL that is sent before the hook's own.
uint64_t next_sequence();

// Until this is called, writing WAL is a fatal error.
void allow_writes();

// The end of the last record that the sidecar has made durable.
Lsn durable_head();

// Stops the server if Postgres has flushed WAL that the sidecar does not have. Not in recovery.
void verify_hook();
// The same, cheaply, after each commit and before the client hears of it.
void verify_commit();

}  // namespace varve::wal
