#include "extension/redo/sandbox.h"

#include <malloc.h>
#include <seccomp.h>

#include <memory>

#include "common/error.h"

namespace varve::redo {

void enter_sandbox() {
  ::mallopt(M_MMAP_MAX, 0);  // So that brk is enough.

  const std::unique_ptr<void, decltype(&seccomp_release)> filter(
      seccomp_init(SCMP_ACT_ERRNO(EPERM)), seccomp_release);
  int result = filter ? 0 : -ENOMEM;
  // The positioned reads are of /dev/zero; see pg/storage_manager.cc.
  for (const int allowed :
       {SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(pread64), SCMP_SYS(preadv), SCMP_SYS(poll),
        SCMP_SYS(ppoll), SCMP_SYS(brk), SCMP_SYS(exit), SCMP_SYS(exit_group)}) {
    if (result == 0) result = seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW, allowed, 0);
  }
  if (result == 0) result = seccomp_load(filter.get());
  if (result != 0) throw Error::from_errno(-result, "could not enter the seccomp sandbox");
}

}  // namespace varve::redo
