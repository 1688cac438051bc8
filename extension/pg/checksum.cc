#include "extension/pg/checksum.h"

#include "extension/pg/postgres.h"

namespace varve::pg {

// Postgres offers this header to programs that want a copy of their own.
namespace copied {
#include <storage/checksum_impl.h>
}  // namespace copied

void set_checksum(char* page, uint32_t block) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && !PageIsNew(page) && DataChecksumsEnabled()) {
    const auto with_avx2 = [=]() __attribute__((target("avx2"), flatten)) {
      return copied::pg_checksum_page(page, block);
    };
    reinterpret_cast<PageHeader>(page)->pd_checksum = with_avx2();
    return;
  }
#endif
  PageSetChecksumInplace(page, block);
}

}  // namespace varve::pg
