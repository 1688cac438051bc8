#include "extension/cache/page_list.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/bytes.h"
#include "extension/pg/postgres.h"

extern "C" {
#include <common/file_perm.h>
}

namespace varve::cache {
namespace {

struct ListHeader {
  std::array<char, 8> magic{'V', 'A', 'R', 'V', 'E', 'P', 'G', 'S'};
  uint64_t version = 2;
  uint64_t occasion_hash = 0;
};

struct PartitionHeader {
  uint64_t count = 0;
  uint64_t checksum = 0;
};

static_assert(Packed<CachedPage>);

uint64_t hash_of_occasion(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

uint64_t checksum_of_list(std::span<const CachedPage> pages, uint64_t occasion_hash) {
  return XXH3_64bits_withSeed(pages.data(), pages.size_bytes(), occasion_hash);
}

template <typename T>
bool read_exactly(const PlainFile& file, uint64_t& offset, std::span<T> into) {
  const std::span bytes(reinterpret_cast<char*>(into.data()), into.size_bytes());
  return file.read_some(std::exchange(offset, offset + bytes.size()), bytes) == bytes.size();
}

}  // namespace

void save_page_list(const fs::path& path, std::string_view occasion) {
  const fs::path draft = path.native() + ".tmp";
  const PlainFile file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  ::fchmod(file.fd(), pg_file_create_mode);  // After a detach, a backup may run as the group.
  const ListHeader header{.occasion_hash = hash_of_occasion(occasion)};
  uint64_t size = 0;
  const auto write = [&](std::string_view bytes) {
    file.write(std::exchange(size, size + bytes.size()), bytes);
  };
  write(bytes_of(header));
  for (size_t partition = 0; partition < PageCache::kPartitions; ++partition) {
    const std::vector<CachedPage> pages = page_cache().pages_of(partition);
    write(bytes_of(PartitionHeader{pages.size(), checksum_of_list(pages, header.occasion_hash)}));
    write({reinterpret_cast<const char*>(pages.data()), pages.size() * sizeof(CachedPage)});
  }
  fs::rename(draft, path);
}

PageListReader::PageListReader(const fs::path& path)
    : file_(PlainFile::open_if_exists(path, O_RDONLY)) {
  const ListHeader ours;
  ListHeader found;
  if (!file_ || !read_exactly(*file_, offset_, std::span(&found, 1)) || found.magic != ours.magic ||
      found.version != ours.version)
    file_.reset();
  occasion_hash_ = found.occasion_hash;
}

bool PageListReader::is_for(std::string_view occasion) const {
  return file_ && occasion_hash_ == hash_of_occasion(occasion);
}

std::vector<CachedPage> PageListReader::next() {
  PartitionHeader header;
  if (file_ && read_exactly(*file_, offset_, std::span(&header, 1)) &&
      header.count <= file_->size() / sizeof(CachedPage)) {
    std::vector<CachedPage> pages(header.count);
    if (read_exactly(*file_, offset_, std::span(pages)) &&
        checksum_of_list(pages, occasion_hash_) == header.checksum)
      return pages;
  }
  file_.reset();
  return {};
}

}  // namespace varve::cache
