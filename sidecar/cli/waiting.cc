#include "sidecar/cli/waiting.h"

#include <absl/strings/ascii.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/error.h"
#include "common/posix.h"

namespace varve::cli {
namespace {

constexpr uint64_t kMaxTailBytes = 3000;

}  // namespace

bool signal_and_wait(pid_t pid, int signal, std::chrono::seconds patience) {
  const UniqueFd process(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  if (!process || ::kill(pid, signal) != 0) {
    if (errno == ESRCH) return true;
    throw Error::system("could not signal process {}", pid);
  }
  pollfd ended{process.get(), POLLIN};
  return ::poll(&ended, 1, static_cast<int>(patience.count() * 1000)) > 0;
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

}  // namespace varve::cli
