#pragma once

#include <string>
#include <vector>

#include "sidecar/io/aligned_buffer.h"
#include "sidecar/io/disk.h"

namespace varve::io {

// Byte ranges of any alignment, read with as few requests as possible and one wait.
class ReadBatch {
 public:
  // Returns the index for bytes(). The file must outlive run().
  size_t add(const File& file, uint64_t offset, uint64_t size);
  // Throws if a range lies beyond the end of its file.
  void run(Disk& disk);
  std::string_view bytes(size_t index) const;

  // The steps of run(), for a caller that reads by itself. The first gives the size of the buffer.
  size_t merge(size_t alignment);
  std::span<Read> place(std::span<char> buffer);
  bool is_complete() const { return first_missing() == nullptr; }

 private:
  struct Range {
    const File* file;
    uint64_t offset;
    uint64_t size;
    size_t read = 0;  // Which of the merged reads holds it.
  };

  const Range* first_missing() const;

  std::vector<Range> ranges_;
  std::vector<Read> reads_;
  std::vector<uint64_t> ends_;  // Of each read.
  AlignedBuffer buffer_;
};

std::string read_bytes(Disk& disk, const File& file, uint64_t offset, uint64_t size);

}  // namespace varve::io
