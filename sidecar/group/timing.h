// Time decides only when something is tried. Nothing's safety depends on it.
#pragma once

#include <chrono>

namespace varve::group {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;

inline constexpr Clock::duration kHeartbeat = std::chrono::milliseconds(400);
// A member that has been silent for this long is taken to be down.
inline constexpr Clock::duration kSilence = std::chrono::seconds(2);
// How long a standby waits for its primary. It is longer, so that a live primary acts first.
inline constexpr Clock::duration kPatience = std::chrono::seconds(3);
// A change that has waited for this long with no progress fails, so that it holds no locks.
inline constexpr Clock::duration kStall = std::chrono::seconds(5);

// How long a call waits for a primary. It is longer than a failover takes.
inline constexpr Clock::duration kLongestSearch = std::chrono::seconds(10);

}  // namespace varve::group
