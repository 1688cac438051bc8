#pragma once

#include "extension/pg/shared_memory.h"

namespace varve::smgr {

// For varve.stats. Processes are spread over several copies, so that they seldom share one.
class ReadCounters {
 public:
  struct alignas(64) Counts {
    std::atomic<uint64_t> pages_fetched = 0;
    std::atomic<uint64_t> short_circuit_reads = 0;  // Among those.
    std::atomic<uint64_t> cache_hits = 0;
    std::atomic<uint64_t> waited_us = 0;
    std::atomic<uint64_t> readahead_used = 0;
    std::atomic<uint64_t> readahead_wasted = 0;
  };

  // In the postmaster, at each initialisation of shared memory.
  void reset() { copies_.reset(); }
  Counts* operator->() const { return &copies_->at(MyProcPid % copies_->size()); }

  uint64_t total(std::atomic<uint64_t> Counts::*counter) const {
    uint64_t sum = 0;
    for (const Counts& copy : *copies_) sum += copy.*counter;
    return sum;
  }

 private:
  pg::Shared<std::array<Counts, 64>> copies_;
};

inline ReadCounters read_counters;

}  // namespace varve::smgr
