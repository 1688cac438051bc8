// One file of the WAL log: a header, then a frame for each sync. See
// docs/internals/formats/wal-log.md.
#pragma once

#include <optional>

#include "sidecar/io/container.h"
#include "sidecar/wal/assembler.h"
#include "sidecar/wal/spare_files.h"

namespace varve::wal {

struct LogFileHeader {
  io::Preamble preamble;
  Head head;  // Of the log, when the file was begun.
  uint32_t frame_alignment;
  uint32_t salt;    // Seeds the frames' checksums, so that no payload can pass for a frame.
  uint32_t sealed;  // Its frames are large, and compressed harder.
  uint32_t crc;
};

class LogFileWriter {
 public:
  // The file appears durably, with its header, or not at all.
  LogFileWriter(io::Disk& disk, const io::Path& path, Head head, SpareFiles* spares = nullptr);

  // Writes and syncs one frame. After a failure the writer must not be used again.
  void append(const Span& span);
  // Lets the frames so far be uploaded.
  void settle() { file_->settle(offset_); }
  uint64_t size_bytes() const { return offset_; }
  uint64_t wal_bytes() const { return wal_bytes_; }

 private:
  LogFileHeader header_;
  std::unique_ptr<io::File> file_;
  uint64_t offset_ = 0;
  uint64_t written_to_ = 0;
  uint64_t wal_bytes_ = 0;
  std::string payload_;
};

// Replaces a file that will not be written again by a compressed one that ends at `end`.
// Returns its size.
uint64_t seal_log_file(io::Disk& disk, const io::Path& path, Lsn end, SpareFiles& spares);

// Reads a file whose successor begins at `next`, which is Lsn::max() for the last. Returns its end.
Lsn check_log_file(io::Disk& disk, const io::Path& path, Lsn next);

class LogFileReader {
 public:
  LogFileReader(io::Disk& disk, const io::Path& path);

  // After the frames read so far.
  Head head() const { return head_; }
  const io::File& file() const { return *file_; }
  uint64_t offset() const { return offset_; }
  bool is_at_end() const { return offset_ == size_; }
  bool is_sealed() const { return header_.sealed != 0; }

  // Empty where no valid frame follows. One that ends by `wanted` is checked, but comes without its
  // bytes.
  std::optional<Span> next(Lsn wanted = {});
  Span require_next(Lsn wanted = {});
  // Tells damage, which has valid frames after it, from the torn end of an unsynced write.
  bool has_later_frame();
  // Goes on with the frame at `offset`, if there is one.
  void skip_to(uint64_t offset);

 private:
  // Gives the frame's size in the file too.
  std::optional<Span> frame_at(uint64_t offset, uint64_t& size, Lsn wanted = {});
  std::string_view bytes(uint64_t offset, uint64_t size);

  io::Disk& disk_;
  std::unique_ptr<io::File> file_;
  uint64_t size_;
  LogFileHeader header_{};
  Head head_;
  uint64_t offset_ = 0;
  std::string window_;
  uint64_t window_offset_ = 0;
};

}  // namespace varve::wal
