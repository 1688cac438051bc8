#pragma once

namespace varve::smgr {

// Replaces md.c with stubs, the cache and the sidecar, for all files that are not local.
// In the postmaster, at each initialisation of shared memory.
void install_remote_storage();

}  // namespace varve::smgr
