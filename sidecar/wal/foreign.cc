#include "sidecar/wal/foreign.h"

#include <array>

#include "common/bytes.h"
#include "common/page.h"
#include "sidecar/wal/contents.h"
#include "sidecar/wal/record.h"

namespace varve::wal {
namespace {

constexpr uint8_t kFirstCustomManager = 128;

std::optional<Error> objection_to(const Record& record, const DecodedRecord& decoded) {
  if (const auto id = static_cast<uint8_t>(decoded.manager); id >= kFirstCustomManager) {
    return Error(Code::kOutOfRange,
                 "the WAL at {} is of custom resource manager {}, which varve cannot redo",
                 record.start, id)
        .with_hint("pg_get_wal_resource_managers() on the source names its extension.");
  }
  if (const auto changed = changed_parameters(decoded);
      changed && changed->wal_level == Parameters::kMinimalWal) {
    return Error(Code::kOutOfRange,
                 "from {} on the source ran with wal_level \"minimal\", which leaves some pages "
                 "out of WAL",
                 record.start)
        .with_hint("Follow it anew, as another tenant.");
  }
  return std::nullopt;
}

// Puts a record's bytes back between the page headers.
void scatter(const WalFormat& format, Span& span, Lsn at, std::string_view bytes) {
  while (!bytes.empty()) {
    if (at.offset_in(kWalPageSize) == 0) at = at + format.header_size(at);
    const std::string_view part = bytes.substr(0, kWalPageSize - at.offset_in(kWalPageSize));
    span.bytes.replace(at - span.start, part.size(), part);
    bytes.remove_prefix(part.size());
    at = at + part.size();
  }
}

void rewrite_timelines(const WalFormat& format, Span& span, const Record& record, size_t offset) {
  constexpr std::array kBoth{kOnlyTimeline, kOnlyTimeline};
  std::string bytes(record.bytes);
  bytes.replace(offset, sizeof kBoth, bytes_of(kBoth));
  const uint32_t crc = record_crc(bytes);
  bytes.replace(offsetof(RecordHeader, crc), sizeof crc, bytes_of(crc));
  scatter(format, span, record.start, bytes);
}

}  // namespace

std::optional<Error> naturalise(const WalFormat& format, Span& span) {
  std::optional<Error> objection;
  RecordCursor cursor(format, span);
  span.end = span.start;
  while (const auto record = cursor.next()) {
    const auto decoded = DecodedRecord::decode(record->bytes);
    objection = objection_to(*record, decoded);
    if (objection) break;
    if (const auto offset = timelines_offset(decoded)) {
      rewrite_timelines(format, span, *record,
                        record->bytes.size() - decoded.main_data.size() + *offset);
    }
    span.end = record->end;
    span.last_record = record->start;
  }
  span.bytes.resize(std::min<uint64_t>(span.bytes.size(), span.end - span.start));
  naturalise_pages(span);
  return objection;
}

void naturalise_pages(Span& span) {
  for (uint64_t page = span.start.round_up(kWalPageSize) - span.start;
       page + sizeof(PageHeader) <= span.bytes.size(); page += kWalPageSize) {
    // The pages after a WAL switch have no header.
    if (read_at<PageHeader>(span.bytes, page, "a WAL page").address != span.start + page) continue;
    span.bytes.replace(page + offsetof(PageHeader, timeline), sizeof kOnlyTimeline,
                       bytes_of(kOnlyTimeline));
  }
}

}  // namespace varve::wal
