#include "sidecar/wal/log_file.h"

#include <algorithm>
#include <bit>
#include <random>

#include "common/checksum.h"
#include "common/compression.h"
#include "sidecar/io/read_batch.h"

namespace varve::wal {
namespace {

constexpr io::Format kFormat{"VARVEWAL", 1, "WAL log file"};
constexpr uint64_t kWindowBytes = 1 << 20;
// A sync that grows the file also commits the filesystem's journal. So a small frame that has to
// grow it writes zeros ahead for those that follow.
constexpr uint64_t kSmallFrameBytes = 64 << 10;
constexpr uint64_t kZerosAheadBytes = 512 << 10;

constexpr uint64_t kSealedFrameBytes = 1 << 20;

struct FrameHeader {
  uint32_t crc;  // Of the rest of the frame, padding included.
  uint32_t size;
  Lsn start;
  Head head;
};

uint32_t header_crc(const LogFileHeader& header) {
  return crc32c(bytes_of(header).substr(0, offsetof(LogFileHeader, crc)));
}

uint64_t frame_size(const LogFileHeader& header, uint64_t payload_size) {
  return round_up(sizeof(FrameHeader) + payload_size, header.frame_alignment);
}

uint32_t frame_crc(const LogFileHeader& header, std::string_view frame) {
  return crc32c(frame.substr(sizeof(FrameHeader::crc)), header.salt);
}

io::AlignedBuffer zero_padded(std::string_view first, std::string_view second, uint64_t size,
                              size_t alignment) {
  io::AlignedBuffer buffer(size, alignment);
  char* end = std::copy(first.begin(), first.end(), buffer.data());
  end = std::copy(second.begin(), second.end(), end);
  std::fill(end, buffer.data() + buffer.size(), 0);
  return buffer;
}

io::AlignedBuffer make_frame(const LogFileHeader& header, const Span& span,
                             std::string_view payload, uint64_t zeros_after) {
  const uint64_t size = frame_size(header, payload.size());
  const FrameHeader frame{0, static_cast<uint32_t>(payload.size()), span.start,
                          Head{span.end, span.last_record}};
  auto buffer = zero_padded(bytes_of(frame), payload, size + zeros_after, header.frame_alignment);
  const uint32_t crc = frame_crc(header, buffer.view().substr(0, size));
  bytes_of(crc).copy(buffer.data(), sizeof crc);
  return buffer;
}

LogFileHeader make_header(const io::Disk& disk, Head head, bool sealed) {
  LogFileHeader header{kFormat.preamble(), head, static_cast<uint32_t>(disk.alignment()),
                       std::random_device()(), sealed ? 1U : 0U};
  header.crc = header_crc(header);
  return header;
}

io::AlignedBuffer header_block(const LogFileHeader& header) {
  return zero_padded(bytes_of(header), {}, sizeof header, header.frame_alignment);
}

uint64_t write_sealed(io::Disk& disk, LogFileReader& reader, const io::Path& draft, Lsn end) {
  const LogFileHeader header = make_header(disk, reader.head(), true);
  const auto file = disk.create(draft);
  uint64_t size = 0;
  const auto write = [&](const io::AlignedBuffer& buffer) {
    file->write(size, buffer.view());
    size += buffer.size();
  };
  write(header_block(header));
  while (reader.head().end < end) {
    Span joined{reader.head().end, reader.head().end};
    while (joined.end < end && joined.end - joined.start < kSealedFrameBytes) {
      const Span span = reader.require_next();
      joined.bytes.append(span.bytes);
      joined.end = span.end;
      joined.last_record = span.last_record;
      if (span.bytes.size() < span.end - span.start) break;  // Only final zeros can be left out.
    }
    std::string packed;
    compress(Codec::kZstd, joined.bytes, packed);
    write(make_frame(header, joined, packed, 0));
  }
  file->sync();
  file->settle(size);
  return size;
}

}  // namespace

uint64_t seal_log_file(io::Disk& disk, const io::Path& path, Lsn end, SpareFiles& spares) {
  LogFileReader reader(disk, path);
  if (reader.is_sealed()) return reader.file().size();
  const io::Path draft = path.native() + ".sealed.tmp";
  try {
    const uint64_t size = write_sealed(disk, reader, draft, end);
    spares.replace(draft, path);
    return size;
  } catch (const Error& error) {
    if (error.code() == Code::kExhausted) disk.remove(draft);  // Or it would keep the disk full.
    throw;
  }
}

Lsn check_log_file(io::Disk& disk, const io::Path& path, Lsn next) {
  LogFileReader reader(disk, path);
  if (next == Lsn::max()) {
    while (reader.next()) {
    }
    if (reader.has_later_frame()) {
      // Or it has just grown, and a second reader gets further.
      LogFileReader again(disk, path);
      while (again.head().end <= reader.head().end) again.require_next();
    }
  } else {
    // GC leaves gaps only after sealed files.
    while (reader.is_sealed() ? !reader.is_at_end() : reader.head().end < next)
      reader.require_next();
  }
  return reader.head().end;
}

LogFileWriter::LogFileWriter(io::Disk& disk, const io::Path& path, Head head, SpareFiles* spares)
    : header_(make_header(disk, head, false)) {
  const auto block = header_block(header_);
  const io::Path draft = path.native() + ".tmp";
  file_ = spares != nullptr ? spares->create(draft) : disk.create(draft);
  file_->write(0, block.view());
  file_->sync();
  file_->settle(block.size());
  disk.rename(draft, path);
  disk.sync_directory(path.parent_path());
  offset_ = block.size();
  written_to_ = file_->size();
}

void LogFileWriter::append(const Span& span) {
  // A commit waits for its frame, and a small one takes no longer to write than a smaller one.
  payload_.clear();
  compress(span.bytes.size() > kSmallFrameBytes ? Codec::kLz4 : Codec::kNone, span.bytes, payload_,
           Effort::kLeast);
  const uint64_t size = frame_size(header_, payload_.size());
  const bool zero_ahead = span.bytes.size() <= kSmallFrameBytes && offset_ + size > written_to_;
  const auto buffer =
      make_frame(header_, span, payload_, zero_ahead ? std::min(offset_, kZerosAheadBytes) : 0);
  file_->write_durably(offset_, buffer.view());
  written_to_ = std::max(written_to_, offset_ + buffer.size());
  offset_ += size;
  wal_bytes_ += span.bytes.size();
  if (payload_.size() > kWindowBytes) std::string().swap(payload_);
}

LogFileReader::LogFileReader(io::Disk& disk, const io::Path& path)
    : disk_(disk), file_(disk.open(path)), size_(file_->size()) {
  if (size_ < sizeof header_) io::throw_damaged(*file_, "it is too short");
  // No more than this, which is all that an evicted file still has here.
  const std::string first = io::read_bytes(disk_, *file_, 0, sizeof header_);
  kFormat.check(file_->name(), first);
  header_ = read_at<LogFileHeader>(first, 0, file_->name());
  if (header_.crc != header_crc(header_) || !std::has_single_bit(header_.frame_alignment)) {
    io::throw_damaged(*file_, "its header fails its checksum");
  }
  head_ = header_.head;
  offset_ = round_up(sizeof header_, header_.frame_alignment);
}

std::string_view LogFileReader::bytes(uint64_t offset, uint64_t size) {
  if (offset < window_offset_ || offset + size > window_offset_ + window_.size()) {
    window_ = io::read_bytes(disk_, *file_, offset,
                             std::min(std::max(size, kWindowBytes), size_ - offset));
    window_offset_ = offset;
  }
  return std::string_view(window_).substr(offset - window_offset_, size);
}

std::optional<Span> LogFileReader::frame_at(uint64_t offset, uint64_t& size, Lsn wanted) {
  if (offset + sizeof(FrameHeader) > size_) return std::nullopt;
  const auto frame = read_at<FrameHeader>(bytes(offset, sizeof(FrameHeader)), 0, file_->name());
  size = frame_size(header_, frame.size);
  const bool plausible = frame.start >= head_.end && frame.start <= frame.head.last_record &&
                         frame.head.last_record < frame.head.end &&
                         frame.head.end - frame.start <= UINT32_MAX && size <= INT32_MAX;
  if (!plausible || offset + size > size_) return std::nullopt;
  const std::string_view whole = bytes(offset, size);
  if (frame_crc(header_, whole) != frame.crc) return std::nullopt;
  Span span{frame.start, frame.head.end, frame.head.last_record};
  if (span.end <= wanted) return span;
  const auto payload =
      decompress(whole.substr(sizeof frame, frame.size), span.bytes, file_->name());
  if (span.bytes.empty()) span.bytes = payload;  // It was not compressed.
  return span;
}

std::optional<Span> LogFileReader::next(Lsn wanted) {
  uint64_t size = 0;
  auto span = frame_at(offset_, size, wanted);
  if (!span || span->start != head_.end) return std::nullopt;
  offset_ += size;
  head_ = {span->end, span->last_record};
  return span;
}

Span LogFileReader::require_next(Lsn wanted) {
  if (auto span = next(wanted)) return std::move(*span);
  io::throw_damaged(*file_,
                    fmt::format("the WAL at {} is missing or fails its checksum", head_.end));
}

void LogFileReader::skip_to(uint64_t offset) {
  if (offset <= offset_) return;
  offset_ = offset;
  if (uint64_t size = 0; const auto span = frame_at(offset_, size)) head_.end = span->start;
}

bool LogFileReader::has_later_frame() {
  for (uint64_t offset = offset_; offset < size_; offset += header_.frame_alignment) {
    if (uint64_t size = 0; frame_at(offset, size)) return true;
  }
  return false;
}

}  // namespace varve::wal
