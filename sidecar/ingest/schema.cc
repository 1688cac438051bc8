#include "sidecar/ingest/schema.h"

#include <algorithm>
#include <array>

#include "common/bytes.h"

namespace varve::ingest {
namespace {

constexpr uint32_t kSizeBlock = UINT32_MAX;  // Postgres never uses this block number.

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

}  // namespace varve::ingest
