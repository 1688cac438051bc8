// Keeps a server, and whatever its superusers run, from the store and from other servers.
#pragma once

#include "sidecar/compute/launch.h"
#include "sidecar/io/process.h"

namespace varve::compute {

// All that a confined program sees, besides the system's programs and libraries.
struct Sandbox {
  std::vector<fs::path> readable;
  std::vector<fs::path> writable;
  bool has_network = true;
};

// Why nothing can be confined on this host, or else nothing.
const std::string& confinement_problem();

// The folders that this Postgres needs to read.
std::vector<fs::path> installation_folders(const fs::path& bindir);

// As io::spawn(), in namespaces of its own.
pid_t spawn_confined(const Words& command, const Sandbox& sandbox, const io::SpawnOptions& options);

}  // namespace varve::compute
