// What stays on the local disk of an evicted file: where its objects are, and its **edges**, which
// are its first block and its index. See docs/internals/formats/bucket.md.
#pragma once

#include "sidecar/io/disk.h"
#include "sidecar/remote/root.pb.h"
#include "sidecar/remote/tier.h"

namespace varve::remote {

inline constexpr std::string_view kStubSuffix = ".evicted";

// The file's size must be in the record.
void choose_edges(FileRecord& record, uint64_t index_offset);
uint64_t edge_bytes(const FileRecord& record);
bool is_within_edges(const FileRecord& record, uint64_t offset, uint64_t size);

std::string read_edges(io::Disk& disk, const io::File& file, const FileRecord& record);
// If they are damaged and it `may_be_empty`, it is. Whoever needs them then goes to the bucket, and
// is told of that.
std::string fetch_edges(Tier& tier, const FileRecord& record, bool may_be_empty = true);

// Syncs it, and returns its size.
uint64_t write_stub(io::Disk& disk, const io::Path& path, const FileRecord& record,
                    std::string_view edges);

class Stub {
 public:
  Stub(io::Disk& disk, const io::Path& path);

  const FileRecord& record() const { return record_.file(); }
  uint64_t size_bytes() const { return file_->size(); }
  // Of a range within the edges. Says whether it has them.
  bool read(uint64_t offset, std::span<char> into) const;

 private:
  io::Disk& disk_;
  std::unique_ptr<io::File> file_;
  StubRecord record_;
};

// Whether any file in the tree has been evicted.
bool has_stubs(io::Disk& disk, const io::Path& directory);

}  // namespace varve::remote
