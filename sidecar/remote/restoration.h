#pragma once

#include "sidecar/remote/folder.h"

namespace varve::remote {

// Lays out in an empty directory what a root lists: documents, small files and the ends of the logs
// whole, and stubs for the rest.
void restore(Tier& tier, const Root& root, const io::Path& directory, RoleFinder role_of,
             const io::Path& prefetched);

}  // namespace varve::remote
