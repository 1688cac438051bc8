// Short-circuit reads: a page that is stored whole is read from its layer file by the process that
// wants it, and nobody is woken. docs/internals/extension.md says why that is safe.
#pragma once

#include "common/page.h"
#include "extension/client/wait_policy.h"

namespace varve::smgr {

// varve.short_circuit.
extern bool use_short_circuit;

// In the postmaster, at each initialisation of shared memory.
void reset_short_circuit();
// As the sidecar last said.
void allow_short_circuit(bool is_allowed);

// For a page that the cache has missed, in a file of at least `blocks`. Returns false if it must be
// fetched, whatever the reason. Throws only when the wait policy gives up.
bool read_from_layer(const PageKey& key, char* page, uint32_t blocks, client::WaitPolicy& policy);

}  // namespace varve::smgr
