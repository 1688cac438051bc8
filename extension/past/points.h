// A POINT, as a session gives it.
#pragma once

#include "common/point.h"

namespace varve::past {

// Local time is the session's. Within one statement, "10 minutes ago" stays the same moment.
Point read_point(const std::string& text);
// Asynchronous commits belong to the past too.
void send_all_wal();

}  // namespace varve::past
