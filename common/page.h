// How Postgres names its pages, free of its headers.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace varve {

inline constexpr size_t kPageSize = 8192;
inline constexpr size_t kWalPageSize = 8192;
inline constexpr uint32_t kPagesPerSegment = 131072;

// Offsets in a page's header.
inline constexpr size_t kLowerOffset = 12;
inline constexpr size_t kUpperOffset = 14;
inline constexpr size_t kSpecialOffset = 16;
inline constexpr size_t kPageHeaderSize = 24;

enum class Fork : uint32_t { kMain = 0, kFreeSpace = 1, kVisibility = 2, kInit = 3 };

// The other forks are plain files on the compute, and travel in skeletons.
constexpr bool has_history(Fork fork) { return fork == Fork::kMain || fork == Fork::kVisibility; }

// The part of one database that lies in one tablespace: a directory.
struct DatabaseId {
  uint32_t tablespace = 0;
  uint32_t oid = 0;
  auto operator<=>(const DatabaseId&) const = default;
};

struct RelationId {
  DatabaseId database;
  uint32_t number = 0;
  auto operator<=>(const RelationId&) const = default;
};

struct ForkId {
  RelationId relation;
  Fork fork = Fork::kMain;
  auto operator<=>(const ForkId&) const = default;
};

struct PageKey {
  ForkId file;
  uint32_t block = 0;
  auto operator<=>(const PageKey&) const = default;
};

struct ForkSize {
  ForkId file;
  uint32_t blocks = 0;
  bool operator==(const ForkSize&) const = default;
};

}  // namespace varve
