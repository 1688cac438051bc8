#include "sidecar/branch/redo_counts.h"

namespace varve::branch {

void RedoCounts::add(std::span<const redo::Job> jobs, Lsn lsn) {
  if (jobs.empty()) return;
  const std::lock_guard lock(mutex_);
  for (const redo::Job& job : jobs) {
    const Lsn newest = job.records.back().end;
    if (newest <= start_) continue;
    // Those that go on being read will count again.
    while (counts_.size() >= kMostRanges) halve();
    Count& count = counts_[{job.key.file, job.key.block - job.key.block % kRangePages}];
    // Images of a range that is being written would soon be out of date.
    if (newest > count.since) count = {.since = lsn};
    count.newest_record = std::max(count.newest_record, newest);
    ++count.redos;
  }
}

void RedoCounts::halve() {
  for (auto& [place, count] : counts_) count.redos /= 2;
  std::erase_if(counts_, [](const auto& each) { return each.second.redos == 0; });
}

std::vector<RedoCounts::Range> RedoCounts::take(uint32_t redos, uint64_t in_all, size_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<Range> taken;
  uint64_t total = 0;
  for (auto each = counts_.begin(); each != counts_.end() && taken.size() < most; ++each) {
    const auto& [place, count] = *each;
    if (count.redos < redos) continue;
    taken.push_back({{place.first, place.second}, count.newest_record});
    total += count.redos;
  }
  if (total < in_all) return {};
  for (const Range& each : taken) counts_.erase({each.first.file, each.first.block});
  return taken;
}

}  // namespace varve::branch
