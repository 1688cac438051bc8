// One key's versions, as a layer stores them. See docs/internals/formats/layer.md.
#pragma once

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/compression.h"
#include "common/lsn.h"

namespace varve {

inline constexpr uint32_t kLayerVersion = 1;

// Its key and its layer's LSNs. The checksum covers these, so the right bytes in the wrong place
// fail it.
struct ExtentName {
  uint64_t object_high = 0;
  uint64_t object_low = 0;
  uint64_t block = 0;
  Lsn first_lsn;
  Lsn last_lsn;
};

inline uint32_t extent_crc(const ExtentName& name, std::string_view packed) {
  return crc32c(packed, crc32c(bytes_of(name)));
}

// Passes each version's LSN, whether it is a base, and its value, oldest first. The values point
// into `extent` or `scratch`. Returns false if the checksum fails. `file` is for errors.
template <typename Visitor>
bool decode_extent(const ExtentName& name, std::string_view extent, std::string& scratch,
                   std::string_view file, Visitor visit) {
  ByteReader reader(extent, file);
  if (const auto crc = reader.read<uint32_t>(); crc != extent_crc(name, reader.rest()))
    return false;
  reader = {decompress(reader.rest(), scratch, file), file};
  for (Lsn lsn = name.first_lsn; !reader.done();) {
    lsn = lsn + reader.read_varint();
    const uint64_t size_and_base = reader.read_varint();
    visit(lsn, size_and_base % 2 == 1, reader.take(size_and_base / 2));
  }
  return true;
}

}  // namespace varve
