#include "sidecar/import/page_import.h"

#include <algorithm>

#include "common/bytes.h"
#include "common/data_directory.h"
#include "sidecar/ingest/relations.h"

namespace varve::importing {
namespace {

// A run this long gets layers of its own, which overlap no others. Shorter ones share a layer.
constexpr size_t kLongRunPages = 1024;
constexpr size_t kPoolBytes = 32 << 20;

}  // namespace

PageImport::PageImport(store::Store& store)
    : store_(store),
      images_(
          store.new_layers(store::LayerKind::kImage, {store.flushed_lsn(), store.flushed_lsn()})) {}

void PageImport::add(PageKey first, std::string_view pages) {
  const uint64_t end = first.block + uint64_t{pages.size() / kPageSize};
  if (pages.size() % kPageSize != 0 || end >= UINT32_MAX) {
    throw Error(Code::kInvalid, "the import's pages from {} are not whole", describe(first));
  }
  uint32_t& size = sizes_[first.file];
  if (pages.empty()) return;
  size = std::max<uint32_t>(size, end);
  if (first != next_) end_run();

  std::string value;
  for (next_ = first; !pages.empty(); pages.remove_prefix(kPageSize), ++next_.block) {
    encode_page(pages.substr(0, kPageSize), value);
    if (++run_pages_ > kLongRunPages) {
      images_.add_base(ingest::page_key(next_), value);
      continue;
    }
    pool_bytes_ +=
        sizeof pool_[0] + pool_.emplace_back(ingest::page_key(next_), value).second.size();
    if (run_pages_ < kLongRunPages) continue;
    const auto run = pool_.end() - kLongRunPages;
    for (auto each = run; each != pool_.end(); ++each) {
      images_.add_base(each->first, each->second);
      pool_bytes_ -= sizeof *each + each->second.size();
    }
    pool_.erase(run, pool_.end());
  }
}

void PageImport::end_run() {
  images_.end_layer();
  run_pages_ = 0;
  if (pool_bytes_ >= kPoolBytes) write_pool();
}

void PageImport::write_pool() {
  std::ranges::sort(pool_, {}, [](const auto& each) { return each.first; });
  for (const auto& [key, value] : pool_) images_.add_base(key, value);
  images_.end_layer();
  pool_.clear();
  pool_bytes_ = 0;
}

void PageImport::finish(const ingest::RouterState& state) {
  end_run();
  std::string events;
  for (const auto& [file, blocks] : sizes_) {
    pool_.emplace_back(ingest::size_key(file), bytes_of(blocks));
    append(events, ingest::RelationEvent{images_.last_lsn(), file});
  }
  pool_.emplace_back(ingest::kEventsKey, std::move(events));
  pool_.emplace_back(ingest::kStateKey, bytes_of(state));
  write_pool();
  store_.replace({}, {&images_});
}

}  // namespace varve::importing
