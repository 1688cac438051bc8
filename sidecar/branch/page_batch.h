#pragma once

#include "sidecar/ingest/relations.h"
#include "sidecar/io/scheduler.h"
#include "sidecar/redo/job.h"

namespace varve::branch {

// What to make of a block beyond the size that WAL gives its relation.
enum class PastEnd { kError, kZeros };

// A minor release may add to what a record means, and an older redo would ignore that unnoticed.
struct RedoLimit {
  Lsn lsn = Lsn::max();  // Later records were written by a newer Postgres than the workers'.
  uint32_t major = 0;
  uint32_t writers_minor = 0;
  uint32_t workers_minor = 0;

  Error refusal() const;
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

// GetPage@LSN: plan, read, redo. It never waits, and leaves the reads and the redo to its caller:
// PageReader blocks for them, and a page channel awaits them on its event loop.
class PageBatch {
 public:
  // Begins the plans, which the caller has to finish. The keys must outlive it.
  PageBatch(store::Lookup lookup, const ingest::Relations& relations, std::span<const PageKey> keys,
            Lsn lsn, PastEnd past_end, RedoLimit limit, const ReadTimer& timer);

  size_t size() const { return keys_.size(); }
  Lsn lsn() const { return lsn_; }
  const store::Lookup& lookup() const { return lookup_; }
  store::Lookup& lookup() { return lookup_; }
  io::ReadBatch& reads() { return lookup_.reads(); }
  // Puts each key's newest image in its buffer, if it has one, and returns the redo that remains.
  // `queued` is how long the reads waited for their turn.
  const std::vector<redo::Job>& begin_pages(std::span<char* const> pages,
                                            io::Clock::duration queued);
  // After the redo.
  void finish() { timer_.end(ReadTimer::kRedo); }

  const ReadTimer& timer() const { return timer_; }
  const std::vector<redo::Job>& jobs() const { return jobs_; }

 private:
  store::Lookup lookup_;
  std::span<const PageKey> keys_;
  Lsn lsn_;
  PastEnd past_end_;
  RedoLimit limit_;
  ReadTimer timer_;
  std::vector<redo::Job> jobs_;
};

}  // namespace varve::branch
