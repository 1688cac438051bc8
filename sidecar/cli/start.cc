#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/claim_file.h"
#include "common/error.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/provision.h"
#include "sidecar/cli/waiting.h"
#include "sidecar/io/process.h"
#include "sidecar/service/server.h"

namespace varve::cli {
namespace {

using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr auto kStopPatience = 300s;
constexpr const char* kAccessFile = "varve/access.conf";
constexpr const char* kLocalAccess = "local all all peer\nlocal replication all peer\n";

int free_port() {
  const UniqueFd probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(probe.get(), generic, size) != 0 || ::getsockname(probe.get(), generic, &size) != 0) {
    throw Error::system("could not find a free port");
  }
  return ntohs(address.sin_port);
}

// Makes commands that start the same branch take turns.
PlainFile lock_branch(const BranchRef& ref) {
  const fs::path folder = ComputeDirectory::managed(ref).path().parent_path();
  make_private_directories(folder);
  PlainFile lock(folder, O_RDONLY);
  if (::flock(lock.fd(), LOCK_EX) != 0) throw Error::system("could not lock {}", folder.native());
  return lock;
}

// Returns a directory that is the branch's, and has no server.
ComputeDirectory prepare_directory(const Client& client, const BranchRef& ref,
                                   const StartOptions& options) {
  const auto last_used = ComputeDirectory::last_used(ref);
  const bool is_running = last_used && last_used->server();
  const bool reuse = last_used && !(is_running && options.take_over);
  const ComputeDirectory fallback = reuse ? *last_used : ComputeDirectory::managed(ref);
  ComputeDirectory directory = options.pgdata.empty() ? fallback : ComputeDirectory(options.pgdata);
  if (const auto server = directory.server()) {
    throw Error(Code::kRefused, "a primary is already running in \"{}\"", directory.path().native())
        .with_hint(fmt::format("Connect to {}, or stop it first.", server->url()));
  }
  // The sidecar cannot tell a server in a crash restart from one that has gone.
  if (is_running && !options.take_over) {
    throw Error(Code::kRefused, "{} already has a primary, running in \"{}\"", ref.text(),
                last_used->path().native())
        .with_hint("Stop that server first, or use --take-over.");
  }
  // Our own directory is stale once the branch has run elsewhere.
  const bool stale = options.pgdata.empty() && !reuse;
  if (stale || directory.is_blank()) {
    lay_skeleton(client, ref, directory, options.take_over);
    directory.remember_for(ref);
  } else {
    directory.require_branch(ref);
  }
  return directory;
}

// The user's own list of libraries replaces ours, so add varve to it.
void keep_library_loaded(Words& command) {
  Words query = command;
  query.insert(query.begin() + 1, {"-C", "shared_preload_libraries"});
  const io::Outcome outcome = io::run(query);
  if (outcome.status != 0) return;  // The start will say what is wrong.
  for (const auto library : absl::StrSplit(outcome.output, absl::ByAnyChar(", \""))) {
    if (fs::path(std::string(library)).stem() == "varve") return;
  }
  command.insert(command.end(),
                 {"-c", fmt::format("shared_preload_libraries=varve{}{}",
                                    outcome.output.empty() ? "" : ",", outcome.output)});
}

RunningServer launch(const Words& command, const ComputeDirectory& directory) {
  const LogTail tail(directory.log_file());
  const PlainFile log(directory.log_file(), O_WRONLY | O_CREAT | O_APPEND);
  const pid_t pid = io::spawn(command, {.output = log.fd(), .errors = log.fd(), .detached = true});
  for (;;) {
    if (const auto server = directory.server(); server && server->pid == pid && server->ready) {
      return *server;
    }
    if (::waitpid(pid, nullptr, WNOHANG) == pid) {
      throw Error(Code::kRefused, "PostgreSQL did not start. From {}:\n{}",
                  directory.log_file().native(), tail.added());
    }
    std::this_thread::sleep_for(5ms);
  }
}

// Lets the role in over TCP, but only once its old password is gone.
std::string admit_role(const fs::path& bindir, const ComputeDirectory& directory,
                       const RunningServer& server, const StartOptions& options) {
  const std::string password = random_id();
  const std::string access_file = (directory.path() / kAccessFile).native();
  const Words psql{bindir / "psql", "-XqAt", "-vON_ERROR_STOP=1", "-vrole=" + options.role,
                   server.url()};
  io::run_checked(psql, fmt::format(R"(
      SET password_encryption = 'scram-sha-256';
      SET log_statement = none;
      SELECT format('CREATE ROLE %I', :'role')
        WHERE NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'role') \gexec
      ALTER ROLE :"role" LOGIN PASSWORD '{}' VALID UNTIL 'infinity';)",
                                    password));
  write_file(access_file, fmt::format("{}host all \"{}\" all scram-sha-256\n", kLocalAccess,
                                      absl::StrReplaceAll(options.role, {{"\"", "\"\""}})));
  // The postmaster has read the file by the time that it signals its children.
  io::run_checked(psql, R"(
      SELECT pg_conf_load_time() AS before, pg_reload_conf() \gset
      SELECT 'SELECT pg_sleep(0.002) WHERE pg_conf_load_time() = ' || quote_literal(:'before')
        FROM generate_series(1, 1000) \gexec)");

  std::string host = options.listen;
  if (host == "*" || host == "0.0.0.0" || host == "::") host = "localhost";
  if (host.find(':') != std::string::npos) host = fmt::format("[{}]", host);
  return fmt::format("postgresql://{}:{}@{}:{}/postgres", url_escape(options.role), password, host,
                     server.port);
}

std::string start_locked(const BranchRef& ref, const StartOptions& options) {
  if (options.role.starts_with('/') || options.role.find('\n') != std::string::npos) {
    throw Error(Code::kInvalid, "pg_hba.conf cannot name the role \"{}\"", options.role);
  }
  const Client client;
  const fs::path bindir = client.describe(ref).pg_bindir();
  const ComputeDirectory directory = prepare_directory(client, ref, options);
  const int port = options.port != 0 ? options.port : free_port();
  write_settings(client, ref, directory, port);

  Words command{bindir / "postgres", "-D", directory.path()};
  if (options.port != 0) command.insert(command.end(), {"-p", std::to_string(port)});
  if (!options.listen.empty()) {
    write_file(directory.path() / kAccessFile, kLocalAccess);
    command.insert(command.end(), {"-h", options.listen, "-c",
                                   "hba_file=" + (directory.path() / kAccessFile).native()});
  }
  for (const auto& setting : options.settings) command.insert(command.end(), {"-c", setting});
  keep_library_loaded(command);

  const RunningServer server = launch(command, directory);
  fs::remove(directory.path() / kUnrecoveredMark);
  directory.remember_for(ref);
  return options.listen.empty() ? server.url() : admit_role(bindir, directory, server, options);
}

}  // namespace

std::string start(const BranchRef& ref, const StartOptions& options) {
  service::refuse_root();
  Client().describe(ref);
  const PlainFile lock = lock_branch(ref);
  return start_locked(ref, options);
}

void stop(const BranchRef& ref, const std::string& pgdata, bool immediate) {
  const auto directory =
      pgdata.empty() ? ComputeDirectory::last_used(ref) : ComputeDirectory(pgdata);
  if (!directory) Client().describe(ref);  // A misspelt name is an error.
  const auto server = directory ? directory->server() : std::nullopt;
  if (!directory || !server) {
    fmt::print(stderr, "No server is running for {}.\n", ref.text());
    return;
  }
  directory->require_branch(ref);
  if (!signal_and_wait(server->pid, immediate ? SIGQUIT : SIGINT, kStopPatience)) {
    throw Error(Code::kTimedOut, "the server in \"{}\" has not stopped", directory->path().native())
        .with_hint("A clean stop needs the sidecar. --immediate does not, and loses no commit.");
  }
}

std::string url(const BranchRef& ref) {
  if (const auto server = find_server(ref)) return server->url();
  Client().describe(ref);
  throw Error(Code::kNotFound, "no server is running for {}", ref.text())
      .with_hint(fmt::format("Start one with \"varve start {}\".", ref.text()));
}

void psql(const BranchRef& ref, const Words& arguments) {
  service::refuse_root();
  const fs::path bindir = Client().describe(ref).pg_bindir();
  std::optional<RunningServer> server;
  {
    const PlainFile lock = lock_branch(ref);
    if (!find_server(ref)) start_locked(ref, {});
    server = find_server(ref);
  }
  if (!server) throw Error(Code::kUnavailable, "the server for {} has stopped", ref.text());

  // Not a URL, so that the arguments can name another database or user.
  for (const char* overriding : {"PGHOSTADDR", "PGSERVICE"}) ::unsetenv(overriding);
  ::setenv("PGHOST", server->host.c_str(), 1);
  ::setenv("PGPORT", std::to_string(server->port).c_str(), 1);
  ::setenv("PGUSER", user_name().c_str(), 1);
  ::setenv("PGDATABASE", "postgres", 0);
  const std::string program = bindir / "psql";
  std::vector<const char*> argv{program.c_str()};
  for (const auto& argument : arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  ::execv(program.c_str(), const_cast<char* const*>(argv.data()));
  throw Error::system("could not run \"{}\"", program);
}

}  // namespace varve::cli
