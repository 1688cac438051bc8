// What a tenant's reads and commits have cost, since it was opened.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "sidecar/branch/page_batch.h"

namespace varve::tenant {

// Bucket n counts the values up to 2^n, and the last one all the rest.
class Histogram {
 public:
  static constexpr size_t kBuckets = 25;

  void add(uint64_t value, uint64_t times = 1) {
    const size_t bucket = std::bit_width(std::max<uint64_t>(value, 1) - 1);
    counts_[std::min(bucket, kBuckets - 1)].fetch_add(times, std::memory_order_relaxed);
    sum_.fetch_add(value * times, std::memory_order_relaxed);
  }
  uint64_t count(size_t bucket) const { return counts_.at(bucket); }
  uint64_t sum() const { return sum_; }

 private:
  std::array<std::atomic<uint64_t>, kBuckets> counts_{};
  std::atomic<uint64_t> sum_ = 0;
};

// What its servers have sent, and said.
struct ServerStats {
  Histogram commit_us;
  std::atomic<uint64_t> wal_bytes = 0;
  std::atomic<uint64_t> cache_hits = 0;
  std::atomic<uint64_t> cache_misses = 0;
  std::atomic<uint64_t> short_circuit_reads = 0;
};

struct ReadStats {
  Histogram total_us;
  std::array<Histogram, branch::ReadTimer::kPhases> phase_us;
  // For each page.
  Histogram layers;
  Histogram probes;
  Histogram records;
  std::atomic<uint64_t> index_uses = 0;
  std::atomic<uint64_t> index_misses = 0;

  void add(const branch::PageBatch& batch) {
    const branch::ReadTimer& timer = batch.timer();
    total_us.add(timer.total_us());
    for (size_t phase = 0; phase < phase_us.size(); ++phase)
      phase_us[phase].add(timer.us(static_cast<branch::ReadTimer::Phase>(phase)));
    for (size_t page = 0; page < batch.size(); ++page) {
      const store::Cost cost = batch.lookup().cost(page);
      layers.add(cost.layers);
      probes.add(cost.probes);
    }
    records.add(0, batch.size() - batch.jobs().size());
    for (const redo::Job& job : batch.jobs()) records.add(job.records.size());
    index_uses += batch.lookup().indexes();
    index_misses += batch.lookup().index_misses();
  }
};

}  // namespace varve::tenant
