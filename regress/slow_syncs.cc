// For LD_PRELOAD: a slower disk. Each sync takes as many more microseconds as the file that
// $SYNC_DELAY_FILE names has bytes.
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <thread>

namespace {

void delay() {
  static const char* const path = std::getenv("SYNC_DELAY_FILE");
  struct stat status {};
  if (path == nullptr || ::stat(path, &status) != 0) return;
  ::prctl(PR_SET_TIMERSLACK, 1);
  std::this_thread::sleep_for(std::chrono::microseconds(status.st_size));
}

template <typename Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int fdatasync(int file) {
  static auto* const real = next<decltype(fdatasync)>("fdatasync");
  delay();
  return real(file);
}

extern "C" [[gnu::visibility("default")]] ssize_t pwritev64v2(int file, const iovec* pieces,
                                                              int count, off_t offset, int flags) {
  static auto* const real = next<decltype(pwritev64v2)>("pwritev64v2");
  if ((flags & RWF_DSYNC) != 0) delay();
  return real(file, pieces, count, offset, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
