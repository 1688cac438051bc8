// Wires a sidecar into its group.
#pragma once

#include "sidecar/control/caller.h"
#include "sidecar/daemon/config.h"

namespace varve::daemon {

// Null without group.etcd. It has yet to be started.
std::unique_ptr<group::Group> make_group(control::Parts& parts, const Config& config);

}  // namespace varve::daemon
