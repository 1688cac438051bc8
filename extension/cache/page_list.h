// The cache's index as a file. See docs/internals/formats/README.md.
#pragma once

#include "extension/cache/page_cache.h"

namespace varve::cache {

// Nothing is synced, since a list that is lost costs only time. `occasion` tells lists apart.
void save_page_list(const fs::path& path, std::string_view occasion);

class PageListReader {
 public:
  // A file that is missing, or of another version, has no pages.
  explicit PageListReader(const fs::path& path);

  bool is_for(std::string_view occasion) const;
  // The next partition's. From any damage on, there are none.
  std::vector<CachedPage> next();

 private:
  std::optional<PlainFile> file_;
  uint64_t occasion_hash_ = 0;
  uint64_t offset_ = 0;
};

}  // namespace varve::cache
