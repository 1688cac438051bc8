#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <stop_token>

#include "common/home.h"
#include "sidecar/service/config.h"

namespace varve::service {

// What the sidecar needs done to servers on its host. See tenant::Options.
struct Computes {
  std::function<void(const BranchRef&)> remove;
  std::function<std::filesystem::path(const BranchRef&, const std::stop_token&)> recover;
};

// Runs the sidecar until SIGINT or SIGTERM.
void serve(const std::filesystem::path& home, const std::vector<std::string>& overrides,
           const Computes& computes);

// The sidecar that has this directory locked, if any.
std::optional<pid_t> running_sidecar(const std::filesystem::path& home);

// Postgres will not run as root, and both computes and redo workers are Postgres.
void refuse_root();

}  // namespace varve::service
