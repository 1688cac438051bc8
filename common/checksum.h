#pragma once

#include <isa-l/crc.h>

#include <cstdint>
#include <string_view>

namespace varve {

// CRC-32C. Pass an earlier result to go on from it.
inline uint32_t crc32c(std::string_view bytes, uint32_t so_far = 0) {
  // ISA-L only reads the buffer, whatever its signature says.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~so_far);
}

}  // namespace varve
