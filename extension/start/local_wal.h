#pragma once

#include "extension/client/session.h"

extern "C" {
#include <replication/slot.h>
}

namespace varve::start {

// Changes when the machine restarts.
std::string boot_id();

// Empty if the file is missing or short.
std::optional<ReplicationSlotPersistentData> read_slot(const std::filesystem::path& state_file);

// The oldest WAL that a replication slot or the archiver has yet to read.
std::optional<Lsn> oldest_wanted_wal();

// Makes pg_wal hold the sidecar's WAL from as far back as Postgres needs it, and at least from
// `from`.
void fetch_wal(const ControlFileData& control, Lsn from, client::WaitPolicy& policy);
// Leaves nothing after `head`.
void cut_wal(uint32_t timeline, Lsn head);

}  // namespace varve::start
