#pragma once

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

 private:
  struct Range {
    const File* file;
    uint64_t offset;
    uint64_t size;
    size_t read = 0;  // Which of the merged reads holds it.
  };

  std::vector<Range> ranges_;
  std::vector<Read> reads_;
  AlignedBuffer buffer_;
};

}  // namespace varve::io
