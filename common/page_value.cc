#include "common/page_value.h"

#include <algorithm>

#include "common/bytes.h"
#include "common/extent.h"
#include "common/page.h"

namespace varve {
namespace {

Hole find_hole(std::string_view page) {
  const auto lower = read_at<uint16_t>(page, kLowerOffset, "a page");
  const auto upper = read_at<uint16_t>(page, kUpperOffset, "a page");
  const size_t end = upper == 0 ? kPageSize : upper;
  if (lower >= end || end > kPageSize || !all_zero(page.substr(lower, end - lower))) return {};
  return {lower, static_cast<uint16_t>(end - lower)};
}

}  // namespace

void begin_image(Hole hole, std::string& value) {
  value.assign(bytes_of(ValueKind::kImage));
  append(value, hole);
}

void encode_page(std::string_view page, std::string& value) {
  const Hole hole = find_hole(page);
  begin_image(hole, value);
  value.append(page.substr(0, hole.offset));
  value.append(page.substr(hole.offset + hole.size));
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

bool restore_stored_image(const ExtentName& name, std::string_view extent, char* page,
                          Lsn least) try {
  static auto* const scratch = new std::string();  // Never destroyed: used by exit callbacks.
  std::string_view newest;
  if (!decode_extent(name, extent, *scratch, "an extent",
                     [&](Lsn lsn, bool, std::string_view value) {
                       if (lsn >= least) newest = value;
                     }) ||
      newest.empty() || kind_of(newest) != ValueKind::kImage)
    return false;
  restore_image(newest, page);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace varve
