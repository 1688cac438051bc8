#pragma once

#include "common/posix.h"
#include "sidecar/service/call.h"

namespace varve::service {

// Serves a channel for WAL on the calling thread, until its socket is closed or shut down.
void serve_wal_channel(const Target& branch, const UniqueFd& socket, const Cancelled& cancelled);

}  // namespace varve::service
