// Running a postmaster on this host.
#pragma once

#include <string>
#include <vector>

#include "sidecar/compute/directory.h"

namespace varve::compute {

using Words = std::vector<std::string>;

// The branch's last port if that is still free, so that its URL stays the same.
int choose_port(const BranchRef& ref);
int free_port(int preferred = 0);
void remember_port(const BranchRef& ref, int port);

// Empty if the configuration has an error, which a start will report.
std::optional<Words> preloaded_libraries(Words command);
bool is_our_library(const std::string& library);
// The user's own list of libraries replaces ours, so add varve to it.
void keep_library_loaded(const ComputeDirectory& directory, Words& command);

// These clear the way after a postmaster that was killed.
void outlast_dead_server(const ComputeDirectory& directory);
void free_dead_sockets(const Words& settings, int port);

// Returns when the server accepts connections.
RunningServer launch(const Words& command, const ComputeDirectory& directory);
void stop_server(const ComputeDirectory& directory, bool immediate);

}  // namespace varve::compute
