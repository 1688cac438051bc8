#include "sidecar/io/reserve.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <atomic>
#include <mutex>

#include "common/error.h"
#include "common/posix.h"

namespace varve::io {
namespace {

constexpr off_t kReserveBytes = 8 << 20;
constexpr off_t kLeastStepBytes = 4 << 10;

std::mutex reserve_mutex;
int reserve_fd = -1;
int reserve_users = 0;
thread_local int reserve_users_here = 0;
std::atomic<bool> is_reserve_lent = false;

}  // namespace

void Reserve::keep_in(const Path& file) {
  const std::lock_guard lock(reserve_mutex);
  reserve_fd = ::open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

void Reserve::check_write(const std::string& name) {
  if (is_reserve_lent && reserve_users_here == 0)
    throw Error::from_errno(ENOSPC, fmt::format("could not write \"{}\"", name));
}

Reserve::Reserve() {
  const std::lock_guard lock(reserve_mutex);
  ++reserve_users;
  ++reserve_users_here;
  struct statvfs disk {};
  if (::fstatvfs(reserve_fd, &disk) == 0 && disk.f_blocks > 0 &&
      disk.f_bavail * disk.f_frsize < kReserveBytes)
    is_reserve_lent = ::ftruncate(reserve_fd, 0) == 0;
}

Reserve::~Reserve() {
  const std::lock_guard lock(reserve_mutex);
  --reserve_users_here;
  if (--reserve_users > 0 || reserve_fd < 0) return;
  off_t size = ::lseek(reserve_fd, 0, SEEK_END);
  for (off_t step = kReserveBytes; step >= kLeastStepBytes; step /= 2) {
    if (size + step <= kReserveBytes && ::fallocate(reserve_fd, 0, size, step) == 0) size += step;
  }
  is_reserve_lent = false;
}

}  // namespace varve::io
