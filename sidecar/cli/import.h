#pragma once

#include "sidecar/cli/client.h"
#include "sidecar/cli/installation.h"

namespace varve::cli {

// Streams a stopped cluster to the sidecar as a new tenant. The directory is only read.
// `verify` checks its data checksums first.
void import_cluster(const Client& client, const std::string& tenant, const Installation& postgres,
                    const std::filesystem::path& directory, bool verify);

}  // namespace varve::cli
