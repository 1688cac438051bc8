#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "common/address.h"
#include "common/error.h"
#include "common/home.h"
#include "common/posix.h"
#include "sidecar/cli/commands.h"
#include "sidecar/daemon/config.h"
#include "sidecar/daemon/server.h"
#include "sidecar/io/process.h"

namespace varve::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kStopTimeout = 60s;

// The sidecar opens its socket last.
bool listens(pid_t pid, const fs::path& socket) {
  const UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address = unix_address(socket);
  return ::connect(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
         peer_of(fd.get()).pid == pid;
}

}  // namespace

void serve(const std::vector<std::string>& overrides) {
  compute::refuse_root();
  require_own_home();
  daemon::serve(home_directory(), overrides);
}

void up(const std::vector<std::string>& overrides) {
  compute::refuse_root();
  require_own_home();
  const fs::path home = home_directory();
  const fs::path socket = socket_path((home / kSocketName).native());
  daemon::Config::load(home, overrides);
  make_private_directories(home);

  std::vector<std::string> words{fs::read_symlink("/proc/self/exe"), "serve"};
  for (const auto& option : overrides) words.insert(words.end(), {"-o", option});
  const io::LogTail tail(home / "varve.log");
  const PlainFile log(home / "varve.log", O_WRONLY | O_CREAT | O_APPEND);
  const pid_t pid = io::spawn(words, {.output = log.fd(), .errors = log.fd(), .detached = true});
  while (!listens(pid, socket)) {
    if (::waitpid(pid, nullptr, WNOHANG) == pid) {
      throw Error(Code::kRefused, "the sidecar did not start:\n{}", tail.added());
    }
    std::this_thread::sleep_for(5ms);
  }
  fmt::print(stderr, "The sidecar is up in {}.\n", home.native());
}

void reload() {
  require_own_home();
  const fs::path home = home_directory();
  // Another sidecar's -o may complete what its file says.
  (home == kSystemHome ? daemon::Config::load : daemon::Config::read)(home, {});
  const auto pid = running_sidecar(home);
  if (!pid || *pid <= 0)
    throw Error(Code::kUnavailable, "no sidecar is running in \"{}\"", home.native());
  if (::kill(*pid, SIGHUP) != 0) throw Error::system("could not signal the sidecar");
  for (const std::string& key : Client({}, {home / kSocketName}).settings_awaiting_restart())
    fmt::print(stderr, "{} changes only at a restart of the sidecar.\n", key);
}

void down() {
  require_own_home();
  const fs::path home = home_directory();
  const auto pid = running_sidecar(home);
  if (!pid || *pid <= 0) {
    fmt::print(stderr, "No sidecar is running in {}.\n", home.native());
  } else if (!io::signal_and_wait(*pid, SIGTERM, kStopTimeout)) {
    throw Error(Code::kTimedOut, "the sidecar (pid {}) has not stopped", *pid)
        .with_hint("It is safe to kill it.");
  }
}

}  // namespace varve::cli
