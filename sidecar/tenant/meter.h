// What a tenant's reads have cost, since it was opened.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <span>

#include "sidecar/io/scheduler.h"
#include "sidecar/tenant/page_batch.h"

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

// Times one batch of GetPage. To queue is to wait for ingest or for the scheduler.
class ReadTimer {
 public:
  enum Phase : uint8_t { kQueue, kPlan, kDisk, kRedo, kPhases };

  // All since the last call was this phase, but for `queued`.
  void end(Phase phase, io::Clock::duration queued = {}) {
    const auto now = io::Clock::now();
    spent_.at(phase) += now - std::exchange(last_, now) - queued;
    spent_[kQueue] += queued;
  }
  uint64_t us(Phase phase) const { return spent_.at(phase) / std::chrono::microseconds(1); }
  uint64_t total_us() const { return us(kQueue) + us(kPlan) + us(kDisk) + us(kRedo); }

 private:
  io::Clock::time_point last_ = io::Clock::now();
  std::array<io::Clock::duration, kPhases> spent_{};
};

struct Meter {
  Histogram total_us;
  std::array<Histogram, ReadTimer::kPhases> phase_us;
  // For each page.
  Histogram layers;
  Histogram records;
  std::atomic<uint64_t> index_uses = 0;
  std::atomic<uint64_t> index_misses = 0;

  void add(const ReadTimer& timer, const PageBatch& batch, std::span<const redo::Job> jobs) {
    total_us.add(timer.total_us());
    for (size_t phase = 0; phase < phase_us.size(); ++phase)
      phase_us[phase].add(timer.us(static_cast<ReadTimer::Phase>(phase)));
    for (size_t page = 0; page < batch.size(); ++page) layers.add(batch.lookup().cost(page).layers);
    records.add(0, batch.size() - jobs.size());
    for (const redo::Job& job : jobs) records.add(job.records.size());
    index_uses += batch.lookup().indexes();
    index_misses += batch.lookup().index_misses();
  }
};

}  // namespace varve::tenant
