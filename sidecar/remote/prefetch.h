// What a standby fetches ahead, so that a promotion need not wait for the bucket: the stub of every
// large file, and the whole of as many as fit. Nothing depends on any of it being there.
#pragma once

#include "common/cancelled.h"
#include "sidecar/remote/tier.h"

namespace varve::remote {

// Makes the cache hold that and nothing else, with at most `budget_bytes` of whole files.
void prefetch(Tier& tier, const Forecast& forecast, const io::Path& cache, uint64_t budget_bytes,
              const Cancelled& cancelled);

// Moves the file to `path`, or its stub beside that. Says whether the cache had either.
bool take_prefetched(io::Disk& disk, const io::Path& cache, const FileRecord& file,
                     const io::Path& path);

}  // namespace varve::remote
