// Which ranges of pages keep needing redo though nobody writes them. Compaction looks only at what
// is written, so after a VACUUM each page would keep its one record on top of its image.
#pragma once

#include <map>
#include <mutex>
#include <span>

#include "sidecar/redo/job.h"

namespace varve::branch {

class RedoCounts {
 public:
  static constexpr uint32_t kRangePages = 128;
  static constexpr size_t kMostRanges = 16 << 10;

  struct Range {
    PageKey first;
    Lsn newest_record;
  };

  // Records up to `start` are an ancestor's, whose pages the branch must not pay for.
  explicit RedoCounts(Lsn start) : start_(start) {}

  // These were redone for a read at `lsn`.
  void add(std::span<const redo::Job> jobs, Lsn lsn);
  // Returns and forgets up to `most` ranges with `redos` each, if they have `in_all` between them.
  std::vector<Range> take(uint32_t redos, uint64_t in_all, size_t most);

 private:
  struct Count {
    Lsn since;
    Lsn newest_record;
    uint32_t redos = 0;
  };

  void halve();

  Lsn start_;
  std::mutex mutex_;
  std::map<std::pair<ForkId, uint32_t>, Count> counts_;
};

}  // namespace varve::branch
