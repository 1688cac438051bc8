#include "sidecar/compute/installation.h"

#include <unistd.h>

#include "common/address.h"
#include "common/error.h"
#include "common/posix.h"
#include "sidecar/io/process.h"
#include "sidecar/redo/worker.h"
#include "sidecar/wal/control_file.h"

namespace varve::compute {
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
        .with_hint(fmt::format(
            "Install the package postgresql-{}-varve, or run \"make install PG_CONFIG={}\".",
            postgres.major, pg_config));
  }
  return postgres;
}

std::vector<std::string> likely_pg_configs() {
  std::vector<std::string> all{"pg_config"};
  if (const std::string given = environment("PG_CONFIG"); !given.empty())
    all.insert(all.begin(), given);
  for (uint32_t major = wal::kNewestMajor; major >= wal::kOldestMajor; --major) {
    all.push_back(fmt::format("/usr/lib/postgresql/{}/bin/pg_config", major));
    all.push_back(fmt::format("/usr/pgsql-{}/bin/pg_config", major));
  }
  return all;
}

Installation find_installation() {
  std::exception_ptr first_failure;
  for (const std::string& pg_config : likely_pg_configs()) {
    try {
      return find_installation(pg_config);
    } catch (const Error& error) {
      if (!first_failure && error.code() == Code::kRefused)
        first_failure = std::current_exception();
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
  throw Error(Code::kNotFound, "there is no PostgreSQL on this host")
      .with_hint("Install one, or name its pg_config with --pg-config.");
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
  for (const std::string& pg_config : likely_pg_configs()) {
    if (is_that_major(pg_config)) return find_installation(pg_config);
  }
  throw Error(Code::kNotFound, "there is no PostgreSQL {} on this host", major)
      .with_hint("Install it with varve's extension, and set PG_CONFIG to its pg_config.");
}

fs::path bindir_for(const Client& client, const BranchRef& ref) {
  const v1::BranchStatus branch = client.describe(ref);
  if (HostAndPort::parse(client.address())) return find_installation(branch.pg_major()).bindir;
  const fs::path bindir = branch.pg_bindir();
  if (bindir.empty() || fs::exists(bindir / "postgres")) return branch.pg_bindir();
  throw Error(Code::kRefused, "the PostgreSQL of {} is no longer in \"{}\"", ref.tenant,
              bindir.native())
      .with_hint(redo::kMovedHint);
}

void refuse_root() {
  if (::geteuid() != 0) return;
  throw Error(Code::kRefused, "varve runs PostgreSQL, which will not run as root")
      .with_hint("Run it as an ordinary user, for example with \"sudo -u postgres varve ...\".");
}

}  // namespace varve::compute
