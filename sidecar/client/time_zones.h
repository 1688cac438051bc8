#pragma once

#include "common/point.h"

namespace varve {

// The ZoneFinder for this host's zone and its time zone database. An abbreviation is known if all
// the places that use it mean the same by it, or if it is North American.
Zone find_system_zone(const std::string& name, std::chrono::sys_seconds wall_clock);

}  // namespace varve
