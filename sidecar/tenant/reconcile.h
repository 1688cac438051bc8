#pragma once

#include "sidecar/remote/mirror.h"

namespace varve::tenant {

// Whether a follower writes the main branch of the tenant in that folder. No, if that is
// unreadable.
bool is_followed(io::Disk& disk, const io::Path& directory);

// Files may be lost or damaged while the sidecar is down. Before the tenant is opened, this keeps
// its next upload from passing that on to the bucket. See docs/manual/troubleshooting.md.
void reconcile(remote::Mirror& mirror, const io::Path& directory);

// Throws if that froze the branch's files in the bucket, unless they have been mended since.
void require_no_loss(remote::Mirror& mirror, const io::Path& directory,
                     const std::string& branch_id);

}  // namespace varve::tenant
