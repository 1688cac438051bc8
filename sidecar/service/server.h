#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "common/home.h"
#include "sidecar/service/config.h"

namespace varve::service {

// Runs the sidecar until SIGINT or SIGTERM. `on_deleted` cleans up after a branch on this host.
void serve(const std::filesystem::path& home, const Config& config,
           const std::function<void(const BranchRef&)>& on_deleted);

// The sidecar that has this directory locked, if any.
std::optional<pid_t> running_sidecar(const std::filesystem::path& home);

// Postgres will not run as root, and both computes and redo workers are Postgres.
void refuse_root();

}  // namespace varve::service
