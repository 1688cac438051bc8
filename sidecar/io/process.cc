#include "sidecar/io/process.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "common/error.h"
#include "common/posix.h"

namespace varve::io {
namespace {

constexpr uint64_t kMaxTailBytes = 3000;
constexpr size_t kFeedBytes = 64 << 10;

struct ReaderGone : std::exception {};

void send_to_reader(int socket, std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = ::send(socket, text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0 && (errno == EPIPE || errno == ECONNRESET)) throw ReaderGone();
    if (sent < 0 && errno != EINTR) throw Error::system("could not write to a program");
    text.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

}  // namespace

MemoryFile::MemoryFile() : fd_(::memfd_create("varve", MFD_CLOEXEC)) {
  if (!fd_) throw Error::system("could not make a file in memory");
}

fs::path MemoryFile::path() const { return fmt::format("/proc/self/fd/{}", fd()); }

std::string MemoryFile::text() const {
  return std::string(absl::StripTrailingAsciiWhitespace(read_file(path()).value_or("")));
}

pid_t spawn(const std::vector<std::string>& words, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };

  const std::array streams{options.input, options.output, options.errors};
  for (int stream = 0; stream < 3; ++stream) {
    if (streams[stream] < 0) {
      posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
    } else if (streams[stream] != stream) {
      posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);
    }
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, 3);

  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (options.detached ? POSIX_SPAWN_SETSID : 0)));

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (const auto& word : words) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  std::vector<char*> variables;
  for (char** each = environ; !options.environment && *each != nullptr; ++each) {
    // That is the sidecar's line to systemd, and Postgres would use it.
    if (!std::string_view(*each).starts_with("NOTIFY_SOCKET=")) variables.push_back(*each);
  }
  for (size_t i = 0; options.environment && i < options.environment->size(); ++i)
    variables.push_back(const_cast<char*>((*options.environment)[i].c_str()));
  variables.push_back(nullptr);

  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(), variables.data());
  if (error != 0) throw Error::from_errno(error, fmt::format("could not run \"{}\"", words[0]));
  return pid;
}

int wait_for_exit(pid_t pid) {
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

Outcome run(const std::vector<std::string>& words, const std::string& input) {
  const MemoryFile in;
  const MemoryFile out;
  const MemoryFile errors;
  write_file(in.path(), input);
  const int status = wait_for_exit(spawn(words, {in.fd(), out.fd(), errors.fd()}));
  return {status, out.text(), errors.text()};
}

Outcome run_fed(const std::vector<std::string>& words,
                const std::function<void(const TextSink&)>& feed) {
  // Unlike a pipe, it can be written to with no risk of SIGPIPE.
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw Error::system("could not make a socket");
  const UniqueFd ours(ends[0]);
  const MemoryFile out;
  const MemoryFile errors;
  const pid_t pid = spawn(words, {UniqueFd(ends[1]).get(), out.fd(), errors.fd()});
  int status = 0;
  try {
    const absl::Cleanup wait = [&] {
      ::shutdown(ours.get(), SHUT_WR);
      status = wait_for_exit(pid);
    };
    std::string pending;
    feed([&](std::string_view text) {
      if (pending.append(text).size() < kFeedBytes) return;
      send_to_reader(ours.get(), pending);
      pending.clear();
    });
    send_to_reader(ours.get(), pending);
  } catch (const ReaderGone&) {
    if (status == 0) throw Error(Code::kInternal, "{} left its input unread", words[0]);
  }
  return {status, out.text(), errors.text()};
}

std::string run_checked(const std::vector<std::string>& words, const std::string& input) {
  Outcome outcome = run(words, input);
  if (outcome.status != 0) {
    throw Error(Code::kInternal, "{} failed: {}", fs::path(words[0]).filename().native(),
                outcome.errors.empty() ? outcome.output : outcome.errors);
  }
  return std::move(outcome.output);
}

UniqueFd watch_process(pid_t pid) {
  return UniqueFd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
}

bool signal_and_wait(pid_t pid, int signal, std::chrono::seconds timeout) {
  const UniqueFd process = watch_process(pid);
  if (!process || ::kill(pid, signal) != 0) {
    if (errno == ESRCH) return true;
    throw Error::system("could not signal process {}", pid);
  }
  return wait_until_readable(process.get(), timeout);
}

LogTail::LogTail(fs::path path) : path_(std::move(path)) {
  if (const auto file = PlainFile::open_if_exists(path_, O_RDONLY)) offset_ = file->size();
}

std::string LogTail::added() const {
  const auto file = PlainFile::open_if_exists(path_, O_RDONLY);
  if (!file) return "";
  const uint64_t size = file->size();
  std::string text(std::min(size - std::min(offset_, size), kMaxTailBytes), '\0');
  text.resize(file->read_some(size - text.size(), text));
  return std::string(absl::StripAsciiWhitespace(text));
}

}  // namespace varve::io
