#include "sidecar/io/read_batch.h"

#include <algorithm>
#include <tuple>

#include "sidecar/io/background.h"
#include "sidecar/io/counters.h"

namespace varve::io {
namespace {

// Reading through a small gap is cheaper than a second request.
constexpr uint64_t kMaxGapBytes = 8 << 10;
constexpr uint64_t kMaxMergedBytes = 1 << 20;

}  // namespace

size_t ReadBatch::add(const File& file, uint64_t offset, uint64_t size) {
  ranges_.push_back({&file, offset, size});
  return ranges_.size() - 1;
}

size_t ReadBatch::merge(size_t alignment) {
  reads_.clear();
  ends_.clear();
  std::vector<Range*> sorted;
  sorted.reserve(ranges_.size());
  for (Range& range : ranges_) sorted.push_back(&range);
  // They come in a few ordered runs, which are std::sort's worst case.
  std::stable_sort(sorted.begin(), sorted.end(), [](const Range* a, const Range* b) {
    return std::tie(a->file, a->offset) < std::tie(b->file, b->offset);
  });

  for (Range* range : sorted) {
    const uint64_t begin = range->offset / alignment * alignment;
    const uint64_t end = round_up(range->offset + range->size, alignment);
    if (!reads_.empty() && reads_.back().file == range->file &&
        begin <= ends_.back() + kMaxGapBytes &&
        (end <= ends_.back() || end - reads_.back().offset <= kMaxMergedBytes)) {
      ends_.back() = std::max(ends_.back(), end);
    } else {
      reads_.push_back({range->file, begin});
      ends_.push_back(end);
    }
    range->read = reads_.size() - 1;
  }

  size_t total = 0;
  for (size_t i = 0; i < reads_.size(); ++i) total += ends_[i] - reads_[i].offset;
  Background::note_foreground();
  counters.reads += reads_.size();
  counters.read_bytes += total;
  counters.merges += ranges_.size() - reads_.size();
  return total;
}

std::span<Read> ReadBatch::place(std::span<char> buffer) {
  for (size_t i = 0; i < reads_.size(); ++i) {
    reads_[i].into = buffer.first(ends_[i] - reads_[i].offset);
    buffer = buffer.subspan(reads_[i].into.size());
  }
  return reads_;
}

const ReadBatch::Range* ReadBatch::first_missing() const {
  for (const Range& range : ranges_) {
    const Read& read = reads_[range.read];
    if (range.offset + range.size > read.offset + read.done) return &range;
  }
  return nullptr;
}

void ReadBatch::run(Disk& disk) {
  if (ranges_.empty()) return;
  buffer_ = AlignedBuffer(merge(disk.alignment()), disk.alignment());
  disk.read(place(buffer_.span()));
  if (const Range* range = first_missing()) {
    throw Error(Code::kDamaged, "\"{}\" is damaged: it ends before byte {}", range->file->name(),
                range->offset + range->size);
  }
}

std::string_view ReadBatch::bytes(size_t index) const {
  const Range& range = ranges_[index];
  const Read& read = reads_[range.read];
  return {read.into.data() + (range.offset - read.offset), range.size};
}

std::string read_bytes(Disk& disk, const File& file, uint64_t offset, uint64_t size) {
  if (size == 0) return "";
  ReadBatch batch;
  batch.add(file, offset, size);
  batch.run(disk);
  return std::string(batch.bytes(0));
}

}  // namespace varve::io
