#pragma once

#include "extension/client/session.h"

namespace varve::start {

// The oldest WAL that a replication slot or the archiver has yet to read.
std::optional<Lsn> oldest_wanted_wal();

// Makes pg_wal hold the sidecar's WAL from as far back as Postgres needs it, and nothing after
// `head`.
void reconcile_wal(const ControlFileData& control, Lsn head, client::Patience& patience);

}  // namespace varve::start
