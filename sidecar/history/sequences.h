// Where a sequence has stood. A moment does not show that, since setval outlasts any transaction.
#pragma once

#include "sidecar/branch/points.h"

namespace varve::history {

// Passes its values from shortly before the transaction until its commit. None, if it did not move.
void list_sequence_values(const branch::History& history, uint32_t xid, uint32_t database,
                          uint32_t file_number, const std::function<void(int64_t)>& visitor);

}  // namespace varve::history
