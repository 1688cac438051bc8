// The cache outlasts a clean stop. After any other, what it held is fetched again.
#pragma once

#include <chrono>

#include "extension/cache/page_cache.h"

namespace varve::start {

// In the postmaster, at each initialisation of shared memory. One of the next two must follow.
void open_cache();
// For a primary whose branch ends with this directory's shutdown checkpoint.
void adopt_cache();
void discard_cache();
// In a primary's postmaster.
void keep_cache_at_exit();

// For a background worker. It fetches the last run's pages, and then lists this one's now and then.
class CacheWarmer {
 public:
  void step();

 private:
  void read_list();
  void fetch_some();
  static void fetch(std::span<const PageKey> listed);
  void save_if_due();

  bool has_read_list_ = false;
  std::vector<PageKey> wanted_;  // The last goes first.
  uint64_t fetched_when_saved_ = 0;
  cache::PageCache::Ticket changes_when_saved_ = 0;
  std::chrono::steady_clock::time_point save_at_;
};

}  // namespace varve::start
