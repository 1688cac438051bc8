#include "sidecar/wal/log_file.h"

#include <algorithm>
#include <bit>
#include <random>

#include "sidecar/io/checksum.h"
#include "sidecar/io/read_batch.h"

namespace varve::wal {
namespace {

constexpr io::Format kFormat{"VARVEWAL", 1, "WAL log file"};
constexpr uint64_t kWindowBytes = 1 << 20;
// A sync that grows the file also commits the filesystem's journal. So a small frame that has to
// grow it writes zeros ahead for those that follow.
constexpr uint64_t kSmallFrameBytes = 64 << 10;
constexpr uint64_t kZerosAheadBytes = 512 << 10;

struct FrameHeader {
  uint32_t crc;  // Of the rest of the frame, padding included.
  uint32_t size;
  Lsn start;
  Head head;
};

uint32_t header_crc(const LogFileHeader& header) {
  return io::crc32c(bytes_of(header).substr(0, offsetof(LogFileHeader, crc)));
}

uint64_t frame_size(const LogFileHeader& header, uint64_t payload_size) {
  return round_up(sizeof(FrameHeader) + payload_size, header.frame_alignment);
}

uint32_t frame_crc(const LogFileHeader& header, std::string_view frame) {
  return io::crc32c(frame.substr(sizeof(FrameHeader::crc)), header.salt);
}

io::AlignedBuffer zero_padded(std::string_view first, std::string_view second, uint64_t size,
                              size_t alignment) {
  io::AlignedBuffer buffer(size, alignment);
  char* end = std::copy(first.begin(), first.end(), buffer.data());
  end = std::copy(second.begin(), second.end(), end);
  std::fill(end, buffer.data() + buffer.size(), 0);
  return buffer;
}

}  // namespace

LogFileWriter::LogFileWriter(io::Disk& disk, const io::Path& path, Head head)
    : header_{kFormat.preamble(), head, static_cast<uint32_t>(disk.alignment()),
              std::random_device()()} {
  header_.crc = header_crc(header_);
  const auto block = zero_padded(bytes_of(header_), {}, sizeof header_, header_.frame_alignment);
  const io::Path draft = path.native() + ".tmp";
  file_ = disk.create(draft);
  file_->write(0, block.view());
  file_->sync();
  disk.rename(draft, path);
  disk.sync_directory(path.parent_path());
  offset_ = written_to_ = block.size();
}

void LogFileWriter::append(const Span& span) {
  const uint64_t size = frame_size(header_, span.bytes.size());
  const bool zero_ahead = size <= kSmallFrameBytes && offset_ + size > written_to_;
  const FrameHeader frame{0, static_cast<uint32_t>(span.bytes.size()), span.start,
                          Head{span.end, span.last_record}};
  const auto buffer = zero_padded(bytes_of(frame), span.bytes,
                                  size + (zero_ahead ? std::min(offset_, kZerosAheadBytes) : 0),
                                  header_.frame_alignment);
  const uint32_t crc = frame_crc(header_, buffer.view().substr(0, size));
  bytes_of(crc).copy(buffer.data(), sizeof crc);
  file_->write(offset_, buffer.view());
  file_->sync();
  written_to_ = std::max(written_to_, offset_ + buffer.size());
  offset_ += size;
}

LogFileReader::LogFileReader(io::Disk& disk, const io::Path& path)
    : disk_(disk), file_(disk.open(path)), size_(file_->size()) {
  if (size_ < sizeof header_) io::throw_damaged(*file_, "it is too short");
  const std::string_view first = bytes(0, sizeof header_);
  kFormat.check(*file_, first);
  header_ = read_at<LogFileHeader>(first, 0, file_->name());
  if (header_.crc != header_crc(header_) || !std::has_single_bit(header_.frame_alignment)) {
    io::throw_damaged(*file_, "its header fails its checksum");
  }
  head_ = header_.head;
  offset_ = round_up(sizeof header_, header_.frame_alignment);
}

std::string_view LogFileReader::bytes(uint64_t offset, uint64_t size) {
  if (offset < window_offset_ || offset + size > window_offset_ + window_.size()) {
    io::ReadBatch batch;
    batch.add(*file_, offset, std::min(std::max(size, kWindowBytes), size_ - offset));
    batch.run(disk_);
    window_ = batch.bytes(0);
    window_offset_ = offset;
  }
  return std::string_view(window_).substr(offset - window_offset_, size);
}

std::optional<Span> LogFileReader::frame_at(uint64_t offset) {
  if (offset + sizeof(FrameHeader) > size_) return std::nullopt;
  const auto frame = read_at<FrameHeader>(bytes(offset, sizeof(FrameHeader)), 0, file_->name());
  const uint64_t size = frame_size(header_, frame.size);
  const bool plausible = frame.start >= head_.end && frame.start <= frame.head.last_record &&
                         frame.head.last_record < frame.head.end &&
                         frame.head.end - frame.start >= frame.size &&
                         frame.head.end - frame.start <= UINT32_MAX && size <= INT32_MAX;
  if (!plausible || offset + size > size_) return std::nullopt;
  const std::string_view whole = bytes(offset, size);
  if (frame_crc(header_, whole) != frame.crc) return std::nullopt;
  return Span{frame.start, frame.head.end, frame.head.last_record,
              std::string(whole.substr(sizeof frame, frame.size))};
}

std::optional<Span> LogFileReader::next() {
  auto span = frame_at(offset_);
  if (!span || span->start != head_.end) return std::nullopt;
  offset_ += frame_size(header_, span->bytes.size());
  head_ = {span->end, span->last_record};
  return span;
}

bool LogFileReader::has_later_frame() {
  for (uint64_t offset = offset_; offset < size_; offset += header_.frame_alignment) {
    if (frame_at(offset)) return true;
  }
  return false;
}

}  // namespace varve::wal
