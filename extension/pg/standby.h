// What a replica needs of Postgres.
#pragma once

#include <string>

#include "extension/pg/postgres.h"

namespace varve::pg {

// The startup process or the WAL receiver.
inline bool is_replaying_process() {
  return MyBackendType == B_STARTUP || MyBackendType == B_WAL_RECEIVER;
}
// For those two. Exits if the server is stopping.
void process_replica_interrupts();

// Puts the next WAL in `wal`, or after a short wait none, and returns the end of all that there is.
// `xmin` is the receiver's hot standby feedback, with its epoch, or 0.
using WalFetcher = Lsn (*)(Lsn from, uint64_t xmin, std::string& wal);
// Has Postgres's WAL receiver get its WAL from there, and not from a primary.
void feed_wal_receiver(WalFetcher fetcher);

// For one background worker of the primary: does with that feedback what a WAL sender would.
void hold_back_vacuum(uint64_t xmin);

}  // namespace varve::pg
