#include "sidecar/io/container.h"

#include <algorithm>

#include "common/checksum.h"
#include "sidecar/io/read_batch.h"

namespace varve::io {
namespace {

constexpr size_t kBufferBytes = 1 << 20;

struct Footer {
  uint64_t trailer_offset;
  uint32_t trailer_size;
  uint32_t crc;  // Of everything from the trailer to here.
};

template <typename T>
std::string_view before_crc(const T& fields) {
  return bytes_of(fields).substr(0, offsetof(T, crc));
}

}  // namespace

void throw_damaged(std::string_view file, std::string_view how) {
  throw Error(Code::kDamaged, "\"{}\" is damaged: {}", file, how);
}

void throw_damaged(const File& file, std::string_view how) { throw_damaged(file.name(), how); }

Preamble Format::preamble() const {
  Preamble preamble{.version = version};
  magic.copy(preamble.magic.data(), preamble.magic.size());
  preamble.crc = crc32c(before_crc(preamble));
  return preamble;
}

void Format::check(std::string_view file, std::string_view first_bytes) const {
  const auto found = read_at<Preamble>(first_bytes, 0, file);
  if (!first_bytes.starts_with(magic) || found.crc != crc32c(before_crc(found))) {
    throw_damaged(file, fmt::format("it does not begin as a {} does", name));
  }
  if (found.version != version) {
    throw Error(Code::kRefused, "\"{}\" is a {} of format version {}, and this varve reads {}",
                file, name, found.version, version)
        .with_hint("Use a newer varve. The file has not been changed.");
  }
}

ContainerWriter::ContainerWriter(Disk& disk, const Path& path, const Format& format)
    : file_(disk.create(path)), alignment_(disk.alignment()), buffer_(kBufferBytes, alignment_) {
  append(bytes_of(format.preamble()));
}

void ContainerWriter::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t copied = bytes.copy(buffer_.data() + buffered_, buffer_.size() - buffered_);
    buffered_ += copied;
    bytes.remove_prefix(copied);
    if (buffered_ == buffer_.size()) write_buffer();
  }
}

void ContainerWriter::write_buffer() {
  file_->write(written_, buffer_.view().substr(0, buffered_));
  written_ += buffered_;
  buffered_ = 0;
}

void ContainerWriter::finish(std::string_view trailer) {
  ensure(trailer.size() <= INT32_MAX, "a trailer is under 2 GiB");
  const uint64_t unpadded = offset() + trailer.size() + sizeof(Footer);
  const std::string padding(round_up(unpadded, alignment_) - unpadded, '\0');
  Footer footer{offset(), static_cast<uint32_t>(trailer.size())};
  footer.crc = crc32c(before_crc(footer), crc32c(padding, crc32c(trailer)));
  append(trailer);
  append(padding);
  append(bytes_of(footer));
  write_buffer();
  file_->sync();
  file_->settle(written_);
}

Container open_container(Disk& disk, const Path& path, const Format& format) {
  std::unique_ptr<File> file = disk.open(path);
  const uint64_t size = file->size();
  if (size < sizeof(Preamble) + sizeof(Footer)) throw_damaged(*file, "it is too short");
  const uint64_t footer_offset = size - sizeof(Footer);

  ReadBatch ends;
  ends.add(*file, 0, sizeof(Preamble));
  ends.add(*file, footer_offset, sizeof(Footer));
  ends.run(disk);
  format.check(file->name(), ends.bytes(0));
  const auto footer = read_at<Footer>(ends.bytes(1), 0, file->name());
  if (footer.trailer_offset < sizeof(Preamble) || footer.trailer_offset > footer_offset ||
      footer.trailer_size > footer_offset - footer.trailer_offset ||
      footer_offset - footer.trailer_offset > INT32_MAX) {
    throw_damaged(*file, "its footer is not valid");
  }

  ReadBatch rest;
  rest.add(*file, footer.trailer_offset, footer_offset - footer.trailer_offset);
  rest.run(disk);
  if (crc32c(before_crc(footer), crc32c(rest.bytes(0))) != footer.crc) {
    throw_damaged(*file, "its trailer fails its checksum");
  }
  return {std::move(file), std::string(rest.bytes(0).substr(0, footer.trailer_size)),
          footer.trailer_offset};
}

void check_container(Disk& disk, const Path& path) {
  const std::unique_ptr<File> file = disk.open(path);
  if (file->size() < sizeof(Preamble)) throw_damaged(*file, "it is too short");
  const auto own = read_at<Preamble>(read_bytes(disk, *file, 0, sizeof(Preamble)), 0, file->name());
  open_container(disk, path, {{own.magic.data(), own.magic.size()}, own.version, "file"});
}

uint64_t trailer_offset(Disk& disk, const File& file) {
  const uint64_t size = file.size();
  if (size < sizeof(Footer)) return size;
  const std::string footer = read_bytes(disk, file, size - sizeof(Footer), sizeof(Footer));
  return std::min(read_at<Footer>(footer, 0, file.name()).trailer_offset, size);
}

void replace_document(Disk& disk, const Path& path, const Format& format, std::string_view bytes) {
  const Path draft = path.native() + ".tmp";
  ContainerWriter(disk, draft, format).finish(bytes);
  disk.rename(draft, path);
  disk.sync_directory(path.parent_path());
}

}  // namespace varve::io
