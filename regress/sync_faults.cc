// For LD_PRELOAD: a bad disk, set by files in the folder $SYNC_FAULTS. Each sync takes as many more
// microseconds as "slow" has bytes, or until that is removed. It fails while there is a "broken".
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <string>
#include <thread>

namespace {

std::string path_of(const char* name) { return std::string(std::getenv("SYNC_FAULTS")) + name; }

void delay() {
  const std::string path = path_of("/slow");
  using Clock = std::chrono::steady_clock;
  const Clock::time_point began = Clock::now();
  for (struct stat status{}; ::stat(path.c_str(), &status) == 0;) {
    const Clock::time_point end = began + std::chrono::microseconds(status.st_size);
    const Clock::time_point turn = Clock::now() + std::chrono::milliseconds(100);
    ::prctl(PR_SET_TIMERSLACK, 1);
    std::this_thread::sleep_until(std::min(end, turn));
    if (end <= turn) return;
  }
}

bool fails() {
  delay();
  if (::access(path_of("/broken").c_str(), F_OK) != 0) return false;
  errno = EIO;
  return true;
}

template <typename Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int fdatasync(int file) {
  static auto* const real = next<decltype(fdatasync)>("fdatasync");
  return fails() ? -1 : real(file);
}

extern "C" [[gnu::visibility("default")]] ssize_t pwritev64v2(int file, const iovec* pieces,
                                                              int count, off_t offset, int flags) {
  static auto* const real = next<decltype(pwritev64v2)>("pwritev64v2");
  return (flags & RWF_DSYNC) != 0 && fails() ? -1 : real(file, pieces, count, offset, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
