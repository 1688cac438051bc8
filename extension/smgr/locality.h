// Which files are local: plain md.c files that the sidecar knows nothing of.
//
// Those are temporary relations, free space maps, init forks, and all of a relation from the moment
// that it has an init fork. An unlogged index is built before that moment, so a file can become
// local while other processes are writing its buffers.
#pragma once

#include "extension/pg/shared_memory.h"

namespace varve::smgr {

// In the postmaster, at each initialisation of shared memory.
void reset_locality();

// Call after an init fork has appeared or gone.
void locality_changed();

// Without a LocalityLock, a relation that another process is building may become so at once.
bool is_unlogged(const RelationId& relation);

// While it lives, the relation does not become local, unless by the holder of an exclusive one.
class LocalityLock : pg::LockGuard {
 public:
  LocalityLock(const RelationId& relation, LWLockMode mode);
};

// Returns when all who held a LocalityLock have let go of it, and so will see a new mode.
void wait_for_locality_locks();

}  // namespace varve::smgr
