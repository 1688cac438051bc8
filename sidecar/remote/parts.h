// Writes and reads the objects that hold a file, with or without encryption.
#pragma once

#include <algorithm>

#include "sidecar/remote/bucket.h"
#include "sidecar/remote/root.pb.h"

namespace varve::remote {

// Gives the object a new secret if `encrypts`.
ObjectRecord put_part(Bucket& bucket, const std::string& key, uint64_t size, bool encrypts,
                      Bucket::Source source);

// One that lies in the root counts as such.
inline bool is_encrypted(const FileRecord& file) {
  return std::ranges::none_of(file.parts(), [](const auto& part) { return part.secret().empty(); });
}

struct PartRead {
  const ObjectRecord* part;
  uint64_t offset = 0;
  std::span<char> into;
};

// All at once. Throws kDamaged if an object is missing or too short, or fails its authentication.
void read_parts(Bucket& bucket, std::span<const PartRead> reads);

}  // namespace varve::remote
