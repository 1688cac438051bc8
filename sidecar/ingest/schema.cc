#include "sidecar/ingest/schema.h"

#include <algorithm>
#include <array>

#include "common/bytes.h"

namespace varve::ingest {
namespace {

constexpr uint32_t kSizeBlock = UINT32_MAX;  // Postgres never uses this block number.

// A run of zeros that an image leaves out.
struct Hole {
  uint16_t offset = 0;
  uint16_t size = 0;
};

void begin_image(Hole hole, std::string& value) {
  value.assign(bytes_of(ValueKind::kImage));
  append(value, hole);
}

Hole find_hole(std::string_view page) {
  const auto lower = read_at<uint16_t>(page, kLowerOffset, "a page");
  const auto upper = read_at<uint16_t>(page, kUpperOffset, "a page");
  const size_t end = upper == 0 ? kPageSize : upper;
  if (lower >= end || end > kPageSize || !all_zero(page.substr(lower, end - lower))) return {};
  return {lower, static_cast<uint16_t>(end - lower)};
}

}  // namespace

store::Key page_key(const PageKey& page) {
  const auto& [relation, fork] = page.file;
  return {{uint64_t{relation.database.tablespace} << 32 | relation.database.oid,
           uint64_t{relation.number} << 32 | static_cast<uint32_t>(fork)},
          page.block};
}

store::Key size_key(const ForkId& file) { return page_key({file, kSizeBlock}); }

std::optional<PageKey> page_of(const store::Key& key) {
  const auto file = fork_of(key);
  return file && key.block != kSizeBlock ? std::optional(PageKey{*file, key.block}) : std::nullopt;
}

std::optional<ForkId> fork_of(const store::Key& key) {
  if (key.object == kEventsKey.object) return std::nullopt;
  const auto upper = [](uint64_t both) { return static_cast<uint32_t>(both >> 32); };
  const auto lower = [](uint64_t both) { return static_cast<uint32_t>(both); };
  const DatabaseId database{upper(key.object.high), lower(key.object.high)};
  return ForkId{{database, upper(key.object.low)}, Fork{lower(key.object.low)}};
}

void encode_page(std::string_view page, std::string& value) {
  const Hole hole = find_hole(page);
  begin_image(hole, value);
  value.append(page.substr(0, hole.offset));
  value.append(page.substr(hole.offset + hole.size));
}

void encode_image(const wal::BlockImage& image, Lsn lsn, std::string& value) {
  if (image.hole_size != 0 && image.hole_offset < kPageHeaderSize) {
    throw Error(Code::kDamaged, "a page image has a hole in its header");
  }
  begin_image({image.hole_offset, image.hole_size}, value);
  const size_t page_offset = value.size();
  value.append(image.bytes);
  const bool is_new_page = read_at<uint16_t>(image.bytes, kUpperOffset, "a page image") == 0;
  if (is_new_page) return;
  const std::array halves{static_cast<uint32_t>(lsn.value >> 32), static_cast<uint32_t>(lsn.value)};
  value.replace(page_offset, sizeof halves, bytes_of(halves));
}

void encode_record(std::string_view record, bool hints_logged, std::string& value) {
  value.assign(bytes_of(hints_logged ? ValueKind::kRecordWithLoggedHints : ValueKind::kRecord));
  value.append(record);
}

ValueKind kind_of(std::string_view value) {
  const auto kind = read_at<ValueKind>(value, 0, "a page's value");
  ensure(kind >= ValueKind::kImage && kind <= ValueKind::kRecordWithLoggedHints,
         "a page's value is of a known kind");
  return kind;
}

void restore_image(std::string_view value, char* page) {
  ByteReader reader(value.substr(1), "a page image");
  const auto hole = reader.read<Hole>();
  ensure(reader.rest().size() + hole.size == kPageSize, "an image is one page");
  page += reader.take(hole.offset).copy(page, hole.offset);
  page = std::fill_n(page, hole.size, 0);
  reader.rest().copy(page, reader.rest().size());
}

}  // namespace varve::ingest
