// Finds whole records in Postgres's WAL, which is cut into pages that each have a header.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/lsn.h"

namespace varve::wal {

struct WalFormat {
  uint16_t page_magic = 0;
  uint64_t segment_size = 0;

  size_t header_size(Lsn page) const;
  // Postgres may name the place between two records by the start of the second, which can lie
  // past a page's header. This gives the end of the first.
  Lsn boundary_at(Lsn lsn) const;
};

// XLogRecord.
struct RecordHeader {
  uint32_t total_size;
  uint32_t xid;
  Lsn previous;
  uint8_t info;
  uint8_t manager;
  uint16_t padding;
  uint32_t crc;
};

// XLogPageHeaderData. The first page of a segment has 16 bytes more.
struct PageHeader {
  uint16_t magic;
  uint16_t flags;
  uint32_t timeline;
  Lsn address;
  uint32_t continued_bytes;
  uint32_t padding;
};

struct Record {
  Lsn start;
  Lsn end;                 // Where the next begins: for a WAL switch, the end of the segment.
  std::string_view bytes;  // Without page headers.
};

// The WAL from one record's end to a later one's.
struct Span {
  Lsn start;
  Lsn end;
  Lsn last_record;
  std::string bytes;  // As in pg_wal, but without the zeros after a final WAL switch.
};

uint32_t record_crc(std::string_view record);

class RecordCursor {
 public:
  // Why the bytes after the last good record are not one.
  struct Flaw {
    const char* what;
    Lsn page;  // The last page that had a part in it.
  };

  // `bytes` begin at `base`, and the first record at `position`.
  RecordCursor(WalFormat format, Lsn base, std::string_view bytes, Lsn position)
      : format_(format), base_(base), bytes_(bytes), position_(position) {}
  RecordCursor(WalFormat format, const Span& span)
      : RecordCursor(format, span.start, span.bytes, span.start) {}

  // The first record must then point back at this one.
  void follow(Lsn last_record) { last_record_ = last_record; }

  // The record's bytes are valid until the next call. Empty at the end, or at a flaw.
  std::optional<Record> next();
  const std::optional<Flaw>& flaw() const { return flaw_; }
  // The end of the last record's own bytes, which is not its end if it was a switch.
  Lsn data_end() const { return data_end_; }

 private:
  size_t header_size(Lsn page) const { return format_.header_size(page); }
  std::optional<Lsn> overwritten_from(Lsn start, Lsn end) const;
  Lsn end_of(Lsn start, uint64_t size) const;
  bool has(Lsn end) const { return end <= base_ + bytes_.size(); }
  bool check_page(Lsn page, uint32_t continued_bytes);
  std::optional<std::string_view> gather(Lsn start, uint32_t size);
  std::nullopt_t flawed(const char* what, Lsn at);

  WalFormat format_;
  Lsn base_;
  std::string_view bytes_;
  Lsn position_;
  Lsn data_end_;
  std::optional<Lsn> last_record_;
  std::optional<Flaw> flaw_;
  std::string gathered_;
};

}  // namespace varve::wal
