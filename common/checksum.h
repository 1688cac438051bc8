#pragma once

#include <isa-l/crc.h>

#include <cstdint>
#include <string_view>

namespace varve {

#ifdef __x86_64__
[[gnu::target("avx")]] inline void zero_upper_halves() { __builtin_ia32_vzeroupper(); }
#endif

// CRC-32C. Pass an earlier result to go on from it.
inline uint32_t crc32c(std::string_view bytes, uint32_t so_far = 0) {
  // ISA-L only reads the buffer, whatever its signature says.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  const uint32_t crc = ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~so_far);
#ifdef __x86_64__
  // ISA-L 2.30 leaves the vector registers dirty. On Intel, the next SSE instruction then takes
  // longer than the checksum of a whole page.
  if (__builtin_cpu_supports("avx")) zero_upper_halves();
#endif
  return crc;
}

}  // namespace varve
