// The compute's read path: the cache, and then the sidecar.
#pragma once

#include <cstdint>
#include <span>

#include "common/page.h"

namespace varve::smgr {

struct ReadCounts {
  uint64_t pages_fetched = 0;
  uint64_t cache_hits = 0;
  uint64_t waited_us = 0;
};

// In the postmaster, at each initialisation of shared memory.
void reset_read_counts();
ReadCounts read_counts();

// Fills `pages` with consecutive blocks. Those that the cache lacks come in one request.
void read_pages(PageKey first, std::span<char* const> pages);

}  // namespace varve::smgr
