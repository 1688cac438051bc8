// WAL from a server that knows nothing of varve.
#pragma once

#include <optional>

#include "common/error.h"
#include "sidecar/wal/framing.h"

namespace varve::wal {

// A compute never changes its Postgres timeline, and crash recovery could not follow a change. So
// all of a followed server's WAL is filed under this one.
inline constexpr uint32_t kOnlyTimeline = 1;

// Rewrites the span as WAL of that timeline. At a record that varve cannot follow it cuts the span
// short, perhaps to nothing, and returns the reason, as kOutOfRange.
std::optional<Error> naturalise(const WalFormat& format, Span& span);

// The same for just the page headers, in WAL that will not be replayed.
void naturalise_pages(Span& span);

}  // namespace varve::wal
