#include "sidecar/compute/supervised_start.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "common/claim_file.h"
#include "common/home.h"
#include "sidecar/compute/confinement.h"
#include "sidecar/compute/past_server.h"
#include "sidecar/io/digest.h"

namespace varve::compute {
namespace {

constexpr std::chrono::minutes kStartTimeout{10};
// To kill a start would empty its unlogged tables.
constexpr std::chrono::seconds kTimeToFinishAtAStop{20};

fs::path run_folder() { return fs::weakly_canonical(home_directory()) / "run"; }
fs::path supervised_rules() { return servers_socket().parent_path() / "pg_hba.conf"; }

// It is superseded, so all that it may hold alone is its unlogged tables.
bool is_stale(const ComputeDirectory& directory, branch::Branch& branch) {
  const auto claim = ClaimFile::load(directory.path());
  if (!claim || claim->branch_id.empty()) return false;
  return claim->branch_id != branch.id() ||
         (claim->next_token.empty() && claim->epoch < branch.acceptor().epoch());
}

ComputeDirectory supervised_directory(const BranchRef& ref, branch::Branch& branch,
                                      bool may_supersede) {
  const auto last = ComputeDirectory::last_used(ref);
  if (last && !is_stale(*last, branch)) return *last;
  if (!may_supersede && branch.acceptor().epoch() != Epoch{})
    throw Error(Code::kSuperseded, "{} has had a primary elsewhere", ref.text());
  ComputeDirectory managed = ComputeDirectory::managed(ref);
  if (managed.has_left(ref)) {
    throw Error(Code::kRefused, "\"{}\" has been detached, and holds data of its own",
                managed.path().native());
  }
  managed.clear();
  return managed;
}

Words start_command(const fs::path& program, const BranchRef& ref, const fs::path& directory,
                    const fs::path& sockets, bool is_past) {
  Words command{program,
                "start",
                ref.text(),
                "--pgdata",
                directory,
                "--port",
                std::to_string(kSupervisedPort)};
  Words settings = is_past ? past_settings() : Words{"listen_addresses="};
  settings.insert(settings.end(),
                  {fmt::format("unix_socket_directories=\"{}\"", sockets.native()),
                   "hba_file=" + supervised_rules().native(), "ssl=off", "varve.idle_timeout=0"});
  for (const std::string& setting : settings) command.insert(command.end(), {"-c", setting});
  return command;
}

// None of the sidecar's own, which may have a bucket's credentials.
Words harmless_variables() {
  Words variables;
  for (char** each = environ; *each != nullptr; ++each) {
    for (const char* name : {"PATH=", "LANG=", "LC_", "TZ=", "LD_", "TSAN_OPTIONS="}) {
      if (std::string_view(*each).starts_with(name)) variables.emplace_back(*each);
    }
  }
  return variables;
}

// Returns its exit status.
int await_start(pid_t pid, const std::stop_token& stop) {
  const UniqueFd process = io::watch_process(pid);
  auto deadline = std::chrono::steady_clock::now() + kStartTimeout;
  while (!wait_until_readable(process.get(), std::chrono::milliseconds(100))) {
    const auto time = std::chrono::steady_clock::now();
    if (stop.stop_requested()) deadline = std::min(deadline, time + kTimeToFinishAtAStop);
    if (time > deadline) ::kill(-pid, SIGKILL);
  }
  return io::wait_for_exit(pid);
}

// One that a killed sidecar left may be starting or stopping.
std::optional<RunningServer> settled_server(const BranchRef& ref, const std::stop_token& stop) {
  const auto deadline = std::chrono::steady_clock::now() + kStartTimeout;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    auto server = find_server(ref);
    if (!server || server->ready) return server;
    if (stop.stop_requested() || std::chrono::steady_clock::now() > deadline)
      throw Error(Code::kTimedOut, "the server of {} neither starts nor stops", ref.text());
  }
}

}  // namespace

fs::path servers_socket() { return run_folder() / "sidecar/socket"; }

SupervisedStarter::SupervisedStarter(tenant::Registry& registry, const SigningKey& key)
    : registry_(registry), key_(key) {
  make_private_directories(servers_socket().parent_path());
  if (!fs::exists(supervised_rules()))
    replace_file_durably(supervised_rules(), "local all all peer\nlocal replication all peer\n");
}

fs::path SupervisedStarter::socket_folder(const BranchRef& ref) const {
  return run_folder() / key_.sign({"folder", ref.text()}).substr(0, 12);
}

std::string SupervisedStarter::token_for(const Holder& holder) const {
  return fmt::format("{}/{}/{}", holder.ref.text(), holder.branch_id,
                     key_.sign({"server", holder.ref.text(), holder.branch_id}));
}

std::optional<SupervisedStarter::Holder> SupervisedStarter::check_token(
    std::string_view token) const {
  const Words parts = absl::StrSplit(std::string(token), '/');
  if (parts.size() != 4) return std::nullopt;
  Holder holder{{parts[0], parts[1]}, parts[2]};
  return io::secrets_match(token, token_for(holder)) ? std::optional(holder) : std::nullopt;
}

RunningServer SupervisedStarter::start(const BranchRef& ref, bool may_supersede,
                                       const std::stop_token& stop) const {
  const auto tenant = registry_.find(ref.tenant);
  const auto branch = tenant->branch(ref.branch);
  branch->acceptor().require_own_writer("be started here", "Make a branch of it.");
  const PlainFile lock = lock_branch(ref);
  if (const auto server = settled_server(ref, stop)) return *server;

  const fs::path sockets = socket_folder(ref);
  if ((sockets / ".s.PGSQL.5432").native().size() >= sizeof(sockaddr_un::sun_path))
    throw Error(Code::kRefused, "VARVE_DIR is too long for the sockets of servers under it");
  const ComputeDirectory directory = supervised_directory(ref, *branch, may_supersede);
  directory.remember_for(ref);
  write_file(branch_folder(ref) / kSupervisedMark, sockets.native());
  fs::remove_all(sockets);
  make_private_directories(sockets);

  const bool is_past = tenant->record_of(branch->id()).temporary();
  const Words command = start_command(program_, ref, directory.path(), sockets, is_past);
  const bool is_confined = confinement_problem().empty();
  Words variables = harmless_variables();
  variables.insert(variables.end(),
                   {"VARVE_DIR=" + sockets.native(), "VARVE_ADDRESS=" + servers_socket().native(),
                    "VARVE_TOKEN=" + token_for({ref, branch->id()}),
                    "VARVE_TRUST=" + (is_confined ? "*" : environment("VARVE_TRUST"))});
  Sandbox sandbox{installation_folders(tenant->pg_bindir()),
                  {directory.path(), sockets},
                  branch->guests().empty() && !is_past};
  fs::remove(branch_folder(ref) / kNetworkMark);
  if (sandbox.has_network) write_file(branch_folder(ref) / kNetworkMark, "");
  sandbox.readable.insert(sandbox.readable.end(), {program_, servers_socket().parent_path()});

  const io::MemoryFile said;
  // It has the lock too, in case we are killed meanwhile.
  const io::SpawnOptions options{lock.fd(), -1, said.fd(), true, variables};
  const int status = await_start(
      is_confined ? spawn_confined(command, sandbox, options) : io::spawn(command, options), stop);
  const auto server = find_server(ref);
  if (status == 0 && server) {
    // The sidecar's own score would keep the kernel from killing a server that runs away.
    std::ofstream(fmt::format("/proc/{}/oom_score_adj", server->pid)) << 0;
    return *server;
  }
  stop_server(directory, true);
  clean_up(ref);
  throw Error(Code::kRefused, "the server of {} did not start: {}", ref.text(), said.text());
}

void SupervisedStarter::clean_up(const BranchRef& ref) const {
  std::error_code ignored;
  fs::remove(branch_folder(ref) / kSupervisedMark, ignored);
  fs::remove_all(socket_folder(ref), ignored);
}

std::vector<BranchRef> SupervisedStarter::find_supervised() const {
  std::vector<BranchRef> found;
  std::set<fs::path> in_use{servers_socket().parent_path()};
  std::error_code missing;
  for (const auto& tenant : fs::directory_iterator(home_directory() / kComputesFolder, missing)) {
    for (const auto& branch : fs::directory_iterator(tenant, missing)) {
      const BranchRef ref{tenant.path().filename(), branch.path().filename()};
      if (is_supervised(ref)) in_use.insert(socket_folder(found.emplace_back(ref)));
    }
  }
  for (const auto& entry : std::vector(fs::directory_iterator(run_folder()), {})) {
    if (!in_use.contains(entry)) fs::remove_all(entry, missing);
  }
  return found;
}

}  // namespace varve::compute
