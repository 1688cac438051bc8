#pragma once

#include "sidecar/cli/client.h"

namespace varve::cli {

struct Installation {
  std::filesystem::path bindir;
  uint32_t major = 0;
};

// Streams a stopped cluster to the sidecar as a new tenant. The directory is only read.
// `verify` checks its data checksums first.
void import_cluster(const Client& client, const std::string& tenant, const Installation& postgres,
                    const std::filesystem::path& directory, bool verify);

}  // namespace varve::cli
