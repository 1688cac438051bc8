#include "sidecar/compute/start.h"

#include "common/claim_file.h"
#include "common/error.h"
#include "common/home.h"
#include "sidecar/compute/containment.h"
#include "sidecar/compute/installation.h"
#include "sidecar/compute/provision.h"
#include "sidecar/compute/servers.h"
#include "sidecar/compute/settings.h"
#include "sidecar/compute/tcp_access.h"
#include "sidecar/io/process.h"

namespace varve::compute {
namespace {

constexpr std::chrono::seconds kStoppingTimeout{30};

struct Choice {
  ComputeDirectory directory;
  bool needs_skeleton;
};

Choice choose_directory(const BranchRef& ref, const StartOptions& options) {
  const auto last_used = ComputeDirectory::last_used(ref);
  const bool is_running = last_used && last_used->server();
  const bool reuse = last_used && !(is_running && options.take_over);
  const ComputeDirectory fallback = reuse ? *last_used : ComputeDirectory::managed(ref);
  const ComputeDirectory directory =
      options.pgdata.empty() ? fallback : ComputeDirectory(options.pgdata);
  // There is no other place for the new one.
  if (options.take_over && options.pgdata.empty() && !directory.has_left(ref))
    stop_server(directory, true);
  if (const auto server = directory.server()) {
    throw Error(Code::kRefused, "a primary is already running in \"{}\"", directory.path().native())
        .with_hint(fmt::format("Connect to {}, or stop it first.", server->url()));
  }
  if (options.pgdata.empty() && directory.has_left(ref)) {
    throw Error(Code::kRefused, "\"{}\" has been detached, and holds data of its own",
                directory.path().native())
        .with_hint("Move it away, or give --pgdata.");
  }
  // The sidecar cannot tell a server in a crash restart from one that has gone.
  if (is_running && !options.take_over) {
    throw Error(Code::kRefused, "{} already has a primary, running in \"{}\"", ref.text(),
                last_used->path().native())
        .with_hint("Stop that server first, or use --take-over.");
  }
  // Our own directory is stale once the branch has run elsewhere.
  const bool needs_skeleton = (options.pgdata.empty() && !reuse) || directory.is_blank() ||
                              (directory.is_replica() && directory.branch() == ref);
  if (!needs_skeleton) directory.require_branch(ref);
  return {directory, needs_skeleton};
}

Words server_command(const fs::path& bindir, const ComputeDirectory& directory,
                     const StartOptions& options) {
  Words command{bindir / "postgres", "-D", directory.path()};
  for (const auto& setting : options.settings) command.insert(command.end(), {"-c", setting});
  keep_library_loaded(directory, command);
  return command;
}

std::string start_primary(const Client& client, const BranchRef& ref, const fs::path& bindir,
                          const StartOptions& options) {
  // A guest may have been a superuser in the directory that is here, through the router.
  if (client.token().empty()) require_trusted_writers(client, ref);
  // The router will use ours just as well.
  if (const auto server = is_supervised(ref) ? find_server(ref) : std::nullopt;
      server && await_no_clients(*server) != Use::kClients)
    stop_branch(ref, "", false, false);
  const auto [directory, needs_skeleton] = choose_directory(ref, options);
  fs::remove(branch_folder(ref) / kSupervisedMark);
  outlast_dead_server(directory);
  LaidSkeleton laid;
  if (needs_skeleton) {
    laid = lay_skeleton(client, ref, directory,
                        options.take_over ? Purpose::kTakeOver : Purpose::kPrimary);
    directory.remember_for(ref);
  }
  const int port = options.port != 0 ? options.port : choose_port(ref);
  write_settings(client, ref, directory, port);
  free_dead_sockets(options.settings, port);

  Words command = server_command(bindir, directory, options);
  if (laid.foreign) admit_caller(command);
  if (laid.inherited) disown_subscriptions(client, ref, command);
  if (options.port != 0) command.insert(command.end(), {"-p", std::to_string(port)});
  if (!options.listen.empty()) prepare_tcp_access(directory, options, command);
  const RunningServer server = launch(command, directory);
  fs::remove(directory.path() / kUnrecoveredMark);
  directory.remember_for(ref);
  remember_port(ref, server.port);
  return options.listen.empty() ? server.url(options.database)
                                : admit_role(directory, server, options);
}

// A replica's directory holds nothing of value, so it is laid anew each time.
std::string start_replica(const Client& client, const BranchRef& ref, const fs::path& bindir,
                          const StartOptions& options) {
  const ComputeDirectory directory = ComputeDirectory::of_replica(ref, options.pgdata);
  if (const auto server = directory.server()) {
    throw Error(Code::kRefused, "a server is already running in \"{}\"", directory.path().native())
        .with_hint(fmt::format("Connect to {}, or give another replica a --pgdata of its own.",
                               server->url()));
  }
  if (!directory.is_blank()) directory.require_branch(ref);
  if (!directory.is_blank() && !directory.is_replica()) {
    throw Error(Code::kRefused, "\"{}\" is a primary's directory", directory.path().native());
  }
  outlast_dead_server(directory);
  lay_skeleton(client, ref, directory, Purpose::kReplica);
  const int port = options.port != 0 ? options.port : free_port();
  write_settings(client, ref, directory, port);
  free_dead_sockets(options.settings, port);
  const RunningServer server = launch(server_command(bindir, directory, options), directory);
  fs::remove(directory.path() / kUnrecoveredMark);
  return server.url(options.database);
}

}  // namespace

std::string start_server(const Client& client, const BranchRef& ref, const StartOptions& options) {
  refuse_root();
  require_own_home();
  const fs::path bindir = bindir_for(client, ref);
  const PlainFile lock = lock_branch(ref);
  // It may just have gone idle.
  if (const auto server = find_server(ref);
      server && server->is_stopping && !options.replica && !options.take_over)
    io::signal_and_wait(server->pid, 0, kStoppingTimeout);
  if (const auto server = options.only_if_stopped ? find_server(ref) : std::nullopt)
    return server->url(options.database);
  return (options.replica ? start_replica : start_primary)(client, ref, bindir, options);
}

}  // namespace varve::compute
