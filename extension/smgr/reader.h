// The compute's read path: the cache, then what was fetched ahead, a layer file, and the sidecar.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "common/page.h"

namespace varve::smgr {

// varve.readahead.
extern int readahead_pages;
inline constexpr int kMaxReadaheadPages = 512;
// By this process: they were not in the cache, though they may have been fetched ahead.
inline uint64_t pages_missed = 0;

// Fills `pages` with consecutive blocks, and fetches ahead if they are part of a scan. The file is
// known to have at least `blocks`.
void read_pages(PageKey first, std::span<char* const> pages, uint32_t blocks);
// Postgres says that it will read these soon.
void prefetch_pages(PageKey first, uint32_t count);
// The prefetches of `announce` go in one request. They are for this process to read.
void prefetch_together(const std::function<void()>& announce);

// Whether this process is in a scan of the file that has had its share of the cache.
bool is_in_large_scan(const ForkId& file);

}  // namespace varve::smgr
