// Brings a data directory and the sidecar into agreement. docs/compute.md has the steps.
#pragma once

#include <cstdint>

#include "common/home.h"

namespace varve::start {

// Once, when the library is loaded. Throws if this server cannot run on the branch, and adjusts the
// defaults that a compute needs.
void check_configuration(const BranchRef& ref);

// At every initialisation of shared memory: a crash restart does not load the library again, and a
// clean start runs no redo.
void begin_epoch();

}  // namespace varve::start
