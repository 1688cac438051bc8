// Keeps in pg_wal what the sidecar's bucket lacks, so that the sidecar's disk is not its only copy.
#pragma once

#include <optional>

#include "common/lsn.h"

namespace varve::wal {

void install_retention();
// In the postmaster, at each initialisation of shared memory.
void reset_retention();

// Empty if there is no bucket.
void keep_from(std::optional<Lsn> uploaded);

}  // namespace varve::wal
