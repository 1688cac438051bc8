#include "sidecar/compute/launch.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/shm.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <fstream>
#include <mutex>
#include <thread>

#include "common/claim_file.h"
#include "common/error.h"
#include "common/settings.h"
#include "sidecar/io/process.h"

namespace varve::compute {
namespace {

using namespace std::chrono_literals;

constexpr auto kShutdownTimeout = 300s;
constexpr auto kOrphanTimeout = 10s;

fs::path port_file(const BranchRef& ref) { return branch_folder(ref) / "port"; }

// 0 asks for any port, and is the answer if this one is taken.
int try_port(int port) {
  const UniqueFd probe(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(probe.get(), generic, size) != 0 || ::getsockname(probe.get(), generic, &size) != 0)
    return 0;
  return ntohs(address.sin_port);
}

// Until its server has started, only this keeps another thread or process from choosing a port. It
// holds an abstract socket, which leaves nothing behind.
bool reserve_port(int port) {
  constexpr size_t kMostReserved = 64;
  static std::mutex mutex;
  static std::deque<UniqueFd> reserved;
  UniqueFd name(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{AF_UNIX};
  fmt::format_to(&address.sun_path[1], "varve-port-{}", port);
  if (::bind(name.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return false;
  const std::lock_guard lock(mutex);
  if (reserved.size() == kMostReserved) reserved.pop_front();
  reserved.push_back(std::move(name));
  return true;
}

fs::path socket_lock(const fs::path& directory, int port) {
  return directory / fmt::format(".s.PGSQL.{}.lock", port);
}

// A killed postmaster stays a zombie until init reaps it, which in a container may be never.
bool is_held(const fs::path& lock) {
  std::string pid;
  std::getline(std::ifstream(lock), pid);
  std::string status;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), status);
  return !pid.empty() && !status.empty() && status.find(") Z ") == std::string::npos;
}

// Postgres honours a lock file whose pid is a zombie's or another program's, but not its parent's.
void adopt(const fs::path& lock) {
  const std::string text = read_file(lock).value_or("");
  if (const size_t end = text.find('\n'); end != std::string::npos)
    write_file(lock, std::to_string(::getpid()) + text.substr(end));
}

// To ask Postgres would add a tenth to the time of a start.
bool may_set_libraries(const ComputeDirectory& directory, const Words& command) {
  Words lines = command;
  for (const char* file : {"postgresql.conf", kAutoSettingsFile}) {
    for (const auto line : absl::StrSplit(read_file(directory.path() / file).value_or(""), '\n'))
      lines.emplace_back(line);
  }
  return std::ranges::any_of(lines, [](const std::string& line) {
    const std::string name = absl::StrReplaceAll(setting_name(line), {{"-", "_"}});
    return name.starts_with("shared_preload_libraries") || name == "config_file" ||
           (name.starts_with("include") && line.find(kComputeSettingsFile) == std::string::npos);
  });
}

}  // namespace

int choose_port(const BranchRef& ref) {
  int port = 0;
  if (!absl::SimpleAtoi(read_file(port_file(ref)).value_or(""), &port)) port = 0;
  return free_port(port);
}

int free_port(int preferred) {
  for (int attempt = 0, port = preferred; attempt < 100; ++attempt, port = 0) {
    port = try_port(port);
    // A server that listens only on its socket holds no TCP port.
    if (port == 0 || is_held(socket_lock(socket_directory(), port))) continue;
    if (reserve_port(port) || port == preferred) return port;
  }
  throw Error(Code::kExhausted, "could not find a free port");
}

void remember_port(const BranchRef& ref, int port) {
  write_file(port_file(ref), std::to_string(port));
}

std::optional<Words> preloaded_libraries(Words command) {
  command.insert(command.begin() + 1, {"-C", "shared_preload_libraries"});
  const io::Outcome outcome = io::run(command);
  if (outcome.status != 0) return std::nullopt;
  Words libraries = absl::StrSplit(outcome.output, ',', absl::SkipWhitespace());
  for (std::string& library : libraries) absl::StripAsciiWhitespace(&library);
  return libraries;
}

bool is_our_library(const std::string& library) {
  return fs::path(absl::StrReplaceAll(library, {{"\"", ""}})).stem() == "varve";
}

void keep_library_loaded(const ComputeDirectory& directory, Words& command) {
  if (!may_set_libraries(directory, command)) return;
  auto libraries = preloaded_libraries(command);
  if (!libraries || std::ranges::any_of(*libraries, is_our_library)) return;
  libraries->insert(libraries->begin(), "varve");
  command.insert(command.end(),
                 {"-c", "shared_preload_libraries=" + absl::StrJoin(*libraries, ",")});
}

void outlast_dead_server(const ComputeDirectory& directory) {
  const Words lines = directory.pid_file();
  // A single-user backend writes its pid negated, and only Postgres can judge that.
  if (lines[kPidLine].empty() || lines[kPidLine].starts_with('-') || directory.server()) return;
  adopt(directory.path() / "postmaster.pid");

  // Its backends take a moment to notice, and Postgres will not start until they have gone.
  const std::string& memory = lines[kSharedMemoryLine];
  int segment = 0;
  if (!absl::SimpleAtoi(memory.substr(memory.rfind(' ') + 1), &segment)) return;
  const auto deadline = std::chrono::steady_clock::now() + kOrphanTimeout;
  for (shmid_ds status{}; ::shmctl(segment, IPC_STAT, &status) == 0 && status.shm_nattch > 0 &&
                          std::chrono::steady_clock::now() < deadline;) {
    std::this_thread::sleep_for(10ms);
  }
}

void free_dead_sockets(const Words& settings, int port) {
  Words directories{socket_directory()};
  for (const std::string& setting : settings) {
    if (!setting.starts_with("unix_socket_directories=")) continue;
    directories = absl::StrSplit(setting.substr(setting.find('=') + 1), ',', absl::SkipEmpty());
  }
  for (const std::string& directory : directories) {
    const fs::path lock = socket_lock(directory, port);
    if (::access(lock.c_str(), W_OK) == 0 && !is_held(lock)) adopt(lock);
  }
}

RunningServer launch(const Words& command, const ComputeDirectory& directory) {
  const io::LogTail tail(directory.log_file());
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
    std::this_thread::sleep_for(2ms);
  }
}

void stop_server(const ComputeDirectory& directory, bool immediate) {
  const auto server = directory.server();
  if (server && !io::signal_and_wait(server->pid, immediate ? SIGQUIT : SIGINT, kShutdownTimeout)) {
    throw Error(Code::kTimedOut, "the server in \"{}\" has not stopped", directory.path().native())
        .with_hint("A clean stop needs the sidecar. --immediate does not, and loses no commit.");
  }
}

}  // namespace varve::compute
