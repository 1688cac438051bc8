// Where things lie in a Postgres data directory. Paths are relative to it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/lsn.h"
#include "common/page.h"

namespace varve {

inline constexpr const char* kControlFile = "global/pg_control";

// One segment of one fork of a relation that is not temporary.
struct RelationFile {
  ForkId file;
  uint32_t segment = 0;
  auto operator<=>(const RelationFile&) const = default;
};

struct FoundRelationFile {
  RelationFile id;
  bool unlogged = false;  // Its relation has an init fork.
  std::string path;

  bool has_history() const { return !unlogged && varve::has_history(id.file.fork); }
};

struct FilesWithHistory {
  std::vector<FoundRelationFile> files;
  uint64_t size_bytes = 0;
};
FilesWithHistory find_files_with_history(const std::filesystem::path& directory);

std::optional<DatabaseId> parse_database_path(std::string_view path);
std::optional<RelationFile> parse_relation_path(std::string_view path);

// Every relation file of the directory, sorted by id.
std::vector<FoundRelationFile> find_relation_files(const std::filesystem::path& data_directory);

// The file in pg_wal that holds `lsn`.
std::string wal_segment_path(uint32_t timeline, Lsn lsn, uint64_t segment_size);
// The first LSN of a segment, from a name that begins as a segment's does.
std::optional<Lsn> parse_wal_segment_name(std::string_view name, uint64_t segment_size);

// For messages: "block 7 of relation 1663/5/16384".
std::string describe(const ForkId& file);
std::string describe(const PageKey& page);

}  // namespace varve
