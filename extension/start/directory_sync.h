#pragma once

namespace varve::start {

// Before it recovers, Postgres syncs the whole filesystem. On a branch, this has it sync only the
// files that a start cannot make again. The rest can be gigabytes of WAL and of other servers'
// caches.
void narrow_directory_sync();

}  // namespace varve::start
