// A relation's files are stubs: all holes, carrying only its existence and its size, so that the
// many places in Postgres that stat them keep working.
#pragma once

#include <span>
#include <string>

#include "common/data_directory.h"
#include "common/page.h"

namespace varve::smgr {

// Relative to the data directory.
std::string database_path(DatabaseId database);
std::string fork_path(const ForkId& file, uint32_t segment = 0);

void grow_stub(const ForkId& file, uint32_t old_blocks, uint32_t blocks);

// Makes a stub of a file that has contents, if it exists.
void hollow_out(const std::string& path);

struct FoundStubs {
  std::vector<FoundRelationFile> files;
  std::vector<std::optional<uint64_t>> sizes_bytes;  // Of each. None if it is not all holes.
};
FoundStubs find_stubs();

// Makes the directory's stubs exactly `sizes`. Unlogged relations keep their contents, or else are
// left with just their init forks.
void lay_stubs(const FoundStubs& found, std::span<const ForkSize> sizes, bool keep_unlogged);

}  // namespace varve::smgr
