// The store's vocabulary. It keeps, for each key, a history of opaque values ordered by LSN.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <utility>

#include "common/lsn.h"

namespace varve::store {

// The blocks of one object sort together, and an index names their object only once.
struct ObjectId {
  uint64_t high = 0;
  uint64_t low = 0;
  auto operator<=>(const ObjectId&) const = default;
};

struct Key {
  ObjectId object;
  uint32_t block = 0;

  auto operator<=>(const Key&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Key& key) {
    return Hash::combine(std::move(hash), key.object.high, key.object.low, key.block);
  }
};

struct Version {
  Lsn lsn;
  bool base = false;  // Needs no earlier version to make sense.
  std::string_view value;
  bool operator==(const Version&) const = default;
};

// Both ends are included.
struct LsnRange {
  Lsn first;
  Lsn last;
  bool contains(Lsn lsn) const { return first <= lsn && lsn <= last; }
};

}  // namespace varve::store
