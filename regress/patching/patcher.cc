// Hooks host.c as the extension hooks Postgres.
#include <unistd.h>

#include <array>

#include "extension/pg/patch.h"

namespace {

ssize_t (*stock_pwrite)(int, const void*, size_t, off_t) = nullptr;

int hooked_read() { return 42; }

ssize_t hooked_pwrite(int fd, const void*, size_t, off_t offset) {
  return stock_pwrite(fd, "hooked", 6, offset);
}

}  // namespace

extern "C" int patch(void* open, void* read) {
  try {
    const std::array<void*, 3> stock{open, nullptr, read};
    const std::array<void*, 3> ours{open, nullptr, reinterpret_cast<void*>(hooked_read)};
    varve::pg::overwrite(varve::pg::find_table(stock, "functions"), ours);
    stock_pwrite = varve::pg::intercept("pwrite", hooked_pwrite);
    return 0;
  } catch (const varve::Error& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}
