#include "sidecar/branch/image_builder.h"
#include <algorithm>
#include <map>
#include "sidecar/ingest/schema.h"
#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"

namespace varve::branch {
namespace {

// Images are made in batches of at most this many keys, and about this much history.
constexpr size_t kImageBatchKeys = 128;
constexpr uint64_t kImageBatchBytes = 1 << 20;

}  // namespace

size_t ImageBuilder::batch_size(std::span<const store::Key> keys, Lsn lsn) const {
  store::Lookup lookup = store_.lookup();
  size_t count = 0;
  for (uint64_t bytes = 0;
       count < std::min(keys.size(), kImageBatchKeys) && bytes < kImageBatchBytes; ++count) {
    bytes += lookup.cost(lookup.plan(store::Stretch{keys[count], {Lsn{}, lsn}})).bytes;
  }
  return count;
}

ImageBuilder::Images ImageBuilder::make_images(std::span<const store::Key> keys, Lsn lsn) const {
  Images images;
  std::vector<PageKey> pages;
  for (const store::Key& key : keys) {
    if (const auto file = ingest::fork_of(key); file && !relations_.exists(*file, lsn)) continue;
    std::string& value = images.emplace_back(key, "").second;
    if (const auto page = ingest::page_of(key)) {
      pages.push_back(*page);
    } else if (key == ingest::kEventsKey) {
      value = relations_.encode(lsn);  // From memory, where they have been pruned.
    } else if (key == ingest::kWalIndexKey) {
      value = wal_index_.encode(lsn);
    } else {
      store::Lookup lookup = store_.lookup();
      for (const auto& base : lookup.read_one({key, {Lsn{}, lsn}})) value = base.value;
    }
  }

  std::string contents(pages.size() * kPageSize, '\0');
  std::vector<char*> buffers(pages.size());
  for (size_t i = 0; i < pages.size(); ++i) buffers[i] = &contents[i * kPageSize];
  reader_.read(pages, lsn, PastEnd::kZeros, buffers);
  size_t next = 0;
  for (auto& [key, value] : images) {
    if (ingest::page_of(key)) encode_page({buffers[next++], kPageSize}, value);
  }
  return images;
}

void ImageBuilder::write_images(std::span<const store::Key> keys, store::NewLayers& images) const {
  while (!keys.empty()) {
    const size_t count = batch_size(keys, images.last_lsn());
    for (const auto& [key, value] : make_images(keys.first(count), images.last_lsn())) {
      images.add_base(key, value);
    }
    keys = keys.subspan(count);
  }
}

void ImageBuilder::try_images(std::span<const store::Key> keys, store::NewLayers& images) const {
  while (!keys.empty()) {
    size_t count = 1;
    Images made;
    try {
      count = batch_size(keys, images.last_lsn());
      made = make_images(keys.first(count), images.last_lsn());
    } catch (const Error& error) {
      if (error.code() != Code::kTimedOut || !io::LocalOnly::is_on()) {
        log::warn("could not shorten a page's chain: {}", error.what());
        if (error.code() != Code::kDamaged) return;  // The rest would fare no better.
      }
    }
    for (const auto& [key, value] : made) images.add_base(key, value);
    keys = keys.subspan(count);
  }
}

store::GapEnd ImageBuilder::describe_gap(store::LsnRange gap) const {
  store::GapEnd end;
  std::map<ForkId, uint32_t> live;
  for (const auto& [file, blocks] : reader_.sizes(gap.last)) {
    live.emplace(file, blocks);
    if (const auto copied = relations_.last_copy(file, gap)) {
      end.borrowers.push_back({ingest::size_key(file).object, blocks});
      end.last_copy = std::max(end.last_copy, *copied);
    }
  }
  end.first_lsn = [this, gap](const store::Key& key) {
    const auto page = ingest::page_of(key);
    return page ? relations_.history(*page, gap.last).front().lsns.first : Lsn{};
  };
  end.is_live = [live = std::move(live)](const store::Key& key) {
    const auto file = ingest::fork_of(key);
    if (!file) return true;
    const auto size = live.find(*file);
    return size != live.end() && (!ingest::page_of(key) || key.block < size->second);
  };
  return end;
}

}  // namespace varve::branch
