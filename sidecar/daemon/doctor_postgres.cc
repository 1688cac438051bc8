#include "common/data_directory.h"
#include "sidecar/compute/installation.h"
#include "sidecar/daemon/doctor.h"
#include "sidecar/io/process.h"
#include "sidecar/redo/worker.h"

namespace varve::daemon {
namespace {

// The library checks its hooks whenever it is loaded, even by a plain server.
void try_out(const compute::Installation& postgres) {
  const ScratchDirectory scratch;
  const fs::path data = scratch.path() / "data";
  io::run_checked(
      {postgres.bindir / "initdb", "--no-sync", "--no-locale", "--auth=reject", "--pgdata", data});
  io::run_checked({postgres.bindir / "postgres", "--single", "-D", data, "-c",
                   "shared_preload_libraries=varve", "template1"});
  const redo::Worker worker({scratch.path(), postgres.bindir, postgres.major,
                             read_file(data / kControlFile).value_or("")});
}

std::set<fs::path> bindirs_here() {
  std::set<fs::path> found;
  for (const std::string& pg_config : compute::likely_pg_configs()) {
    try {
      if (const fs::path bindir = io::run_checked({pg_config, "--bindir"});
          fs::exists(bindir / "postgres"))
        found.insert(bindir);
    } catch (const Error&) {
      // There is none there.
    }
  }
  return found;
}

}  // namespace

void check_each_postgres(Checkup& checkup, const std::set<fs::path>& bindirs_in_use) {
  std::set<fs::path> bindirs = bindirs_here();
  bindirs.insert(bindirs_in_use.begin(), bindirs_in_use.end());
  bool has_any = false;
  for (const fs::path& bindir : bindirs) {
    compute::Installation postgres;
    try {
      postgres = compute::find_installation(bindir / "pg_config");
    } catch (const Error& error) {
      const std::string remedy = error.hint().empty() ? redo::kMovedHint : error.hint();
      checkup.warn("postgres", error.what(), remedy);
      if (bindirs_in_use.contains(bindir)) checkup.findings.back().level = Checkup::Level::kFailure;
      continue;
    }
    has_any = true;
    checkup.attempt(
        "postgres",
        fmt::format("Unless that names another cure, build the extension again: \"make install "
                    "PG_CONFIG={}/pg_config\".",
                    bindir.native()),
        [&] {
          try_out(postgres);
          checkup.pass("postgres", fmt::format("{}.{} in {} can be hooked, and can redo",
                                               postgres.major, postgres.minor, bindir.native()));
        });
  }
  if (!has_any) {
    checkup.fail("postgres", "no PostgreSQL with varve's extension was found",
                 "Install one, or set PG_CONFIG to its pg_config.");
  }
}

}  // namespace varve::daemon
