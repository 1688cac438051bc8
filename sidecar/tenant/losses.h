#pragma once

#include "sidecar/remote/mirror.h"

namespace varve::tenant {

// Files may be lost or damaged while the sidecar is down. Before the tenant is opened, this keeps
// its next upload from passing that on to the bucket. See docs/durability.md.
void contain_losses(remote::Mirror& mirror, const io::Path& directory);

}  // namespace varve::tenant
