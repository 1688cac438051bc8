#include "sidecar/compute/recovery.h"

#include <future>

#include "common/error.h"
#include "common/settings.h"
#include "sidecar/client/temporary_branch.h"
#include "sidecar/compute/containment.h"
#include "sidecar/compute/installation.h"
#include "sidecar/compute/launch.h"
#include "sidecar/compute/provision.h"
#include "sidecar/compute/settings.h"
#include "sidecar/io/process.h"

namespace varve::compute {

void replay_wal(const Client& client, const BranchRef& ref, const ComputeDirectory& directory) {
  const fs::path settings = directory.path() / "varve/recovery.conf";
  const fs::path access = directory.path() / "varve/recovery_hba.conf";
  write_file(access, "local all all reject\n");
  write_file(
      settings,
      branch_settings(client, ref) + wal_size_lines(directory.path()) +
          setting_line("hba_file", access.native()) +
          setting_line("unix_socket_directories", "@varve-" + random_id()) +
          "ident_file = '/dev/null'\n"
          "listen_addresses = ''\n"
          "shared_buffers = 16MB\n"
          "fsync = off\n"
          "full_page_writes = on\n"
          "autovacuum = off\n"
          "max_logical_replication_workers = 0\n"
          // Recovery would discard the times, or lack room for the origins.
          "track_commit_timestamp = on\n"
          "max_replication_slots = 1000\n" +
          (client.describe(ref).pg_major() >= 18 ? "max_active_replication_origins = 1000\n" : ""));
  // Postgres reads this file whatever its options are.
  const fs::path automatic = directory.path() / kAutoSettingsFile;
  const auto set_aside = read_file(automatic);
  fs::remove(automatic);
  const RunningServer server = launch({bindir_for(client, ref) / "postgres", "-D", directory.path(),
                                       "--config-file=" + settings.native()},
                                      directory);
  stop_server(directory, false);
  if (io::wait_for_exit(server.pid) != 0)
    throw Error(Code::kInternal, "the server that recovered {} did not stop cleanly", ref.text());
  if (set_aside) write_file(automatic, *set_aside);
}

void rehearse(const Client& client, const BranchRef& ref, bool recovers) {
  try {
    const TemporaryBranch branch(client, ref, HeadPoint{});
    const ComputeDirectory directory = ComputeDirectory::managed(branch.ref());
    lay_skeleton(client, branch.ref(), directory, Purpose::kPrimary);
    write_settings(client, branch.ref(), directory, free_port());
    Words command{bindir_for(client, ref) / "postgres",
                  "-D",
                  directory.path(),
                  "-c",
                  "fsync=off",
                  "-c",
                  "shared_buffers=16MB"};
    keep_library_loaded(directory, command);
    if (recovers) return run_in_single_user_mode(command, "SELECT 1;");
    command.insert(command.begin() + 1, {"-C", "shared_memory_size"});
    io::run_checked(command);
  } catch (const Error& error) {
    throw Error(error.code(), "no server starts on {}: {}", ref.text(), error.what())
        .with_hint(fmt::format("Mend that, or run \"varve tenant delete {}\".", ref.tenant));
  }
}

fs::path recover(const Client& client, const BranchRef& ref, const std::stop_token& stop) {
  const ComputeDirectory directory = ComputeDirectory::managed(ref);
  if (!directory.is_blank()) throw Error(Code::kRefused, "{} has a directory already", ref.text());
  lay_files(client, ref, directory, Purpose::kPrimary);
  // The server would write this anew from its own settings.
  const fs::path source_settings = directory.path() / kSourceSettingsFile;
  const auto set_aside = read_file(source_settings);
  fs::remove(source_settings);
  auto replay = std::async(std::launch::async, [&] { replay_wal(client, ref, directory); });
  while (replay.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    if (stop.stop_requested()) stop_server(directory, true);
  }
  replay.get();
  if (stop.stop_requested()) throw Error(Code::kCancelled, "the sidecar is stopping");
  if (set_aside) write_file(source_settings, *set_aside);
  return directory.path();
}

}  // namespace varve::compute
