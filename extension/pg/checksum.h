#pragma once

#include <cstdint>

namespace varve::pg {

// Does what PageSetChecksumInplace() does. Postgres is built for the oldest processors, where the
// checksum takes several times as long.
void set_checksum(char* page, uint32_t block);

}  // namespace varve::pg
