#include "extension/pg/shared_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "common/posix.h"

namespace varve::pg {

void SharedRegion::reset(size_t size_bytes) {
  if (data_ != nullptr) ::munmap(std::exchange(data_, nullptr), size_);
  // Anonymous memory would be charged in full where overcommit is off.
  const UniqueFd fd(::memfd_create("varve", MFD_CLOEXEC));
  void* mapped = MAP_FAILED;
  if (fd && ::ftruncate(fd.get(), static_cast<off_t>(size_bytes)) == 0) {
    mapped = ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), 0);
  }
  if (mapped == MAP_FAILED) throw Error::system("could not map {} bytes of memory", size_bytes);
  ::madvise(mapped, size_bytes, MADV_DONTDUMP);
  data_ = static_cast<char*>(mapped);
  size_ = size_bytes;
}

void SharedRegion::release(std::span<std::byte> bytes) {
  const size_t page = ::sysconf(_SC_PAGESIZE);
  void* start = bytes.data();
  size_t size = bytes.size();
  if (std::align(page, page, start, size) != nullptr) {
    ::madvise(start, size / page * page, MADV_REMOVE);
  }
}

void name_locks(std::span<LWLockPadded> locks, const char* name) {
  const int tranche = LWLockNewTrancheId();
  LWLockRegisterTranche(tranche, name);
  for (LWLockPadded& each : locks) LWLockInitialize(&each.lock, tranche);
}

}  // namespace varve::pg
