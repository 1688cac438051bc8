#include "extension/smgr/reader.h"

#include "extension/cache/page_cache.h"
#include "extension/client/session.h"

namespace varve::smgr {
namespace {

struct Counters {
  std::atomic<uint64_t> pages_fetched = 0;
  std::atomic<uint64_t> cache_hits = 0;
  std::atomic<uint64_t> waited_us = 0;
};
pg::Shared<Counters> counters;

}  // namespace

void reset_read_counts() { counters.reset(); }

ReadCounts read_counts() {
  return {counters->pages_fetched, counters->cache_hits, counters->waited_us};
}

void read_pages(PageKey first, std::span<char* const> pages) {
  cache::PageCache& cache = cache::page_cache();
  std::vector<PageKey> keys;
  std::vector<char*> missing;
  std::vector<cache::PageCache::Ticket> tickets;
  for (PageKey key = first; char* page : pages) {
    if (cache::PageCache::Ticket ticket = 0; !cache.read(key, page, ticket)) {
      keys.push_back(key);
      missing.push_back(page);
      tickets.push_back(ticket);
    }
    ++key.block;
  }
  counters->cache_hits += pages.size() - keys.size();
  if (keys.empty()) return;

  {
    // The horizon is read after the misses, so it covers whatever was evicted before them.
    client::Wait wait(client::Wait::Kind::kRead);
    client::sidecar().get_pages({keys, missing, cache.horizon()}, wait);
    counters->waited_us += wait.elapsed().count();
    counters->pages_fetched += keys.size();
  }
  for (size_t i = 0; i < keys.size(); ++i) {
    PageSetChecksumInplace(missing[i], keys[i].block);
    cache.fill(keys[i], missing[i], tickets[i]);
  }
}

}  // namespace varve::smgr
