#pragma once

#include <functional>

#include "sidecar/daemon/config.h"
#include "sidecar/tenant/tuning.h"

namespace varve::daemon {

// Puts into effect the settings that need no restart.
void tune(const Config& config, tenant::Tuning& tuning);

// The settings that need one, and that the files give otherwise than `started_with` has them.
std::vector<std::string> settings_awaiting_restart(const std::filesystem::path& home,
                                                   const std::vector<std::string>& overrides,
                                                   const Config& started_with);

// Calls `apply` with what the files say now, and logs what else has changed since `started_with`. A
// mistake in them is logged, and changes nothing.
void reload(const std::filesystem::path& home, const std::vector<std::string>& overrides,
            const Config& started_with, const std::function<void(const Config&)>& apply);

}  // namespace varve::daemon
