// What each command does, once main.cc has read its arguments. Failures are thrown.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/home.h"

namespace varve::cli {

// daemon.cc
void serve(const std::vector<std::string>& overrides);
void up(const std::vector<std::string>& overrides);
void down();

// init.cc
struct InitOptions {
  std::string tenant;
  std::string pg_config;
  std::string from;  // A data directory to import, in place of running initdb.
  std::vector<std::string> initdb_arguments;
};
void init(const InitOptions& options);

// start.cc
struct StartOptions {
  std::string pgdata;
  int port = 0;
  std::vector<std::string> settings;
  bool take_over = false;
  std::string listen;
  std::string role;
};
// Returns the URL.
std::string start(const BranchRef& ref, const StartOptions& options);
void stop(const BranchRef& ref, const std::string& pgdata, bool immediate);
std::string url(const BranchRef& ref);
[[noreturn]] void psql(const BranchRef& ref, const std::vector<std::string>& arguments);

// status.cc
void status(const std::optional<BranchRef>& ref, bool json);

}  // namespace varve::cli
