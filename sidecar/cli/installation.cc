#include "sidecar/cli/installation.h"

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "common/error.h"
#include "common/posix.h"
#include "sidecar/io/process.h"
#include "sidecar/wal/control_file.h"

namespace varve::cli {
namespace {

Installation ask_version(const std::string& pg_config) {
  Installation postgres{io::run_checked({pg_config, "--bindir"})};
  std::sscanf(io::run_checked({pg_config, "--version"}).c_str(), "%*s %u.%u", &postgres.major,
              &postgres.minor);
  return postgres;
}

}  // namespace

Installation find_installation(const std::string& pg_config) {
  Installation postgres = ask_version(pg_config);
  wal::check_major(postgres.major);
  const fs::path libraries = io::run_checked({pg_config, "--pkglibdir"});
  if (!fs::exists(libraries / "varve.so") || !fs::exists(libraries / "varve_redo.so")) {
    throw Error(Code::kRefused, "varve's extension is not installed in \"{}\"", libraries.native())
        .with_hint(fmt::format("Run \"make install PG_CONFIG={}\".", pg_config));
  }
  return postgres;
}

Installation find_installation(uint32_t major) {
  wal::check_major(major);
  const auto is_that_major = [&](const std::string& pg_config) {
    try {
      return ask_version(pg_config).major == major;
    } catch (const Error&) {
      return false;
    }
  };
  const char* given = std::getenv("PG_CONFIG");
  for (const std::string& pg_config :
       {std::string(given != nullptr ? given : "pg_config"), std::string("pg_config"),
        fmt::format("/usr/lib/postgresql/{}/bin/pg_config", major),
        fmt::format("/usr/pgsql-{}/bin/pg_config", major)}) {
    if (is_that_major(pg_config)) return find_installation(pg_config);
  }
  throw Error(Code::kNotFound, "there is no PostgreSQL {} on this host, and its redo is needed",
              major)
      .with_hint("Install it with varve's extension, and name it with --pg-config.");
}

}  // namespace varve::cli
