#include "sidecar/wal/framing.h"

#include <algorithm>

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/page.h"
#include "sidecar/wal/record.h"

namespace varve::wal {
namespace {

constexpr size_t kLongHeaderSize = 40;
constexpr size_t kRecordAlignment = 8;
constexpr uint32_t kMaxRecordSize = 1 << 30;
constexpr uint16_t kPageContinuesRecord = 1;
constexpr uint16_t kPageOverwritesRecord = 8;
constexpr uint8_t kXlogSwitch = 0x40;

}  // namespace

uint32_t record_crc(std::string_view record) {
  return crc32c(record.substr(0, offsetof(RecordHeader, crc)),
                crc32c(record.substr(sizeof(RecordHeader))));
}

size_t WalFormat::header_size(Lsn page) const {
  return page.offset_in(segment_size) == 0 ? kLongHeaderSize : sizeof(PageHeader);
}

Lsn WalFormat::boundary_at(Lsn lsn) const {
  const Lsn page = lsn.round_down(kWalPageSize);
  return lsn - page == header_size(page) ? page : lsn;
}

// A server that crashed in the middle of a record goes on at the first page that it had lost.
std::optional<Lsn> RecordCursor::overwritten_from(Lsn start, Lsn end) const {
  for (Lsn page = (start + 1).round_up(kWalPageSize); page < end && has(page + sizeof(PageHeader));
       page = page + kWalPageSize) {
    const auto header = read_at<PageHeader>(bytes_, page - base_, "a WAL page");
    if ((header.flags & kPageOverwritesRecord) != 0 && header.address == page) return page;
  }
  return std::nullopt;
}

Lsn RecordCursor::end_of(Lsn start, uint64_t size) const {
  for (Lsn at = start;;) {
    const uint64_t room = kWalPageSize - at.offset_in(kWalPageSize);
    if (size <= room) return (at + size).round_up(kRecordAlignment);
    size -= room;
    at = at + room + header_size(at + room);
  }
}

std::nullopt_t RecordCursor::flawed(const char* what, Lsn at) {
  flaw_ = Flaw{what, at.round_down(kWalPageSize)};
  return std::nullopt;
}

bool RecordCursor::check_page(Lsn page, uint32_t continued_bytes) {
  const auto header = read_at<PageHeader>(bytes_, page - base_, "a WAL page");
  const bool continues = (header.flags & kPageContinuesRecord) != 0;
  if (header.magic != format_.page_magic || header.address != page) {
    flawed("a page has the wrong header", page);
  } else if ((continues ? header.continued_bytes : 0) != continued_bytes) {
    flawed("a page does not continue the record before it", page);
  }
  return !flaw_;
}

std::optional<std::string_view> RecordCursor::gather(Lsn start, uint32_t size) {
  const size_t room = kWalPageSize - start.offset_in(kWalPageSize);
  if (size <= room) return bytes_.substr(start - base_, size);
  gathered_.reserve(size);
  gathered_.assign(bytes_.substr(start - base_, room));
  for (Lsn page = start + room; gathered_.size() < size; page = page + kWalPageSize) {
    const uint32_t missing = size - gathered_.size();
    if (!check_page(page, missing)) return std::nullopt;
    const size_t skip = header_size(page);
    gathered_.append(
        bytes_.substr(page - base_ + skip, std::min<size_t>(missing, kWalPageSize - skip)));
  }
  return gathered_;
}

std::optional<Record> RecordCursor::next() {
  Lsn start = position_;
  if (start.offset_in(kWalPageSize) == 0) {
    start = start + header_size(start);
    if (!has(start) || !check_page(position_, 0)) return std::nullopt;
  }
  if (!has(start + sizeof(uint32_t))) return std::nullopt;
  const auto size = read_at<uint32_t>(bytes_, start - base_, "a WAL record");
  if (size < sizeof(RecordHeader) || size > kMaxRecordSize) {
    return flawed("a record has an impossible length", start);
  }
  const Lsn end = end_of(start, size);
  if (const auto page = overwritten_from(start, end)) {
    position_ = *page;
    return next();
  }
  if (!has(end)) return std::nullopt;
  const auto bytes = gather(start, size);
  if (!bytes) return std::nullopt;

  const auto header = read_at<RecordHeader>(*bytes, 0, "a WAL record");
  if (header.crc != record_crc(*bytes)) return flawed("a record fails its checksum", end - 1);
  if (last_record_ && header.previous != *last_record_) {
    return flawed("a record does not point back at the one before it", start);
  }
  const bool is_switch =
      Manager{header.manager} == Manager::kXlog && (header.info & 0xF0) == kXlogSwitch;
  last_record_ = start;
  data_end_ = end;
  position_ = is_switch ? end.round_up(format_.segment_size) : end;
  return Record{start, position_, *bytes};
}

}  // namespace varve::wal
