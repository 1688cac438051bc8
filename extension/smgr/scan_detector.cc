#include "extension/smgr/scan_detector.h"

#include <algorithm>
#include <utility>

namespace varve::smgr {
namespace {

// Pages that are in shared buffers leave gaps in a scan's reads.
constexpr int64_t kMaxGap = 8;
// Two neighbouring reads can be chance.
constexpr int64_t kReadsOfAScan = 3;
constexpr int64_t kMinWindow = 8;
// A scan counts as running for this many reads after its last.
constexpr uint64_t kActiveFor = 64;
// Random reads take over a scan's place only when it has been idle for this many.
constexpr uint64_t kScanHeadStart = 4096;

}  // namespace

int64_t ScanDetector::Scan::position_of(const Read& read) const {
  return step >= 0 ? int64_t{read.first.block} : -int64_t{read.first.block + read.count - 1};
}

BlockRun ScanDetector::Scan::run(int64_t from, int64_t to) const {
  if (step < 0) to = std::min<int64_t>(to, 1);  // There is no block below 0.
  return to > from ? BlockRun{from * step, to - from, step} : BlockRun{};
}

BlockRun ScanDetector::Scan::want_more(int64_t max_window) {
  window = skipped > 3 * used ? window / 2 : 2 * std::max(window, used);
  window = std::min(std::max(window, kMinWindow), max_window);
  used = skipped = 0;

  int64_t end = next + window;
  // What lies beyond this chunk is most likely another process's.
  if (chunk > 0) end = std::min(end, start + (next - start + chunk - 1) / chunk * chunk);
  const int64_t from = std::exchange(wanted_to, std::max(wanted_to, end));
  return run(from, end);
}

ScanDetector::Scan* ScanDetector::find(const Read& read) {
  Scan* last_chunk = nullptr;
  for (Scan& scan : scans_) {
    if (scan.reads == 0 || scan.file != read.first.file) continue;
    const int64_t at = scan.position_of(read);
    if (at >= scan.next && at <= scan.wanted_to + kMaxGap) {
      if (scan.step == 0) scan.step = 1;
      return &scan;
    }
    if (scan.step == 0 && at + read.count <= scan.start &&
        at + read.count + kMaxGap >= scan.start) {
      scan.step = -1;
      scan.start = -(scan.next - 1);
      scan.next = scan.wanted_to = scan.position_of(read);
      return &scan;
    }
    if (read.parallel && at > scan.next && scan.step >= 0 && scan.next - scan.start >= kMinWindow) {
      last_chunk = &scan;
    }
  }
  if (last_chunk != nullptr) last_chunk->step = 1;
  return last_chunk;
}

void ScanDetector::begin(const Read& read) {
  const auto is_scan = [](const Scan& scan) { return scan.reads >= kReadsOfAScan; };
  // Finished scans must leave room for new ones to show themselves.
  const bool is_crowded = std::ranges::count_if(scans_, is_scan) > std::ssize(scans_) / 2;
  Scan& oldest = *std::ranges::min_element(scans_, {}, [&](const Scan& scan) {
    return scan.seen_at + (is_scan(scan) && !is_crowded ? kScanHeadStart : 0);
  });
  const int64_t end = int64_t{read.first.block} + read.count;
  oldest = {.file = read.first.file,
            .start = read.first.block,
            .next = end,
            .wanted_to = end,
            .reads = 1,
            .seen_at = clock_};
}

int64_t ScanDetector::share() const {
  return max_total_ / std::ranges::count_if(scans_, [this](const Scan& scan) {
           return scan.reads >= kReadsOfAScan && scan.seen_at + kActiveFor > clock_;
         });
}

ScanDetector::Advice ScanDetector::note(const Read& read, int64_t max_window) {
  ++clock_;
  Scan* scan = find(read);
  if (scan == nullptr) {
    if (read.missed) begin(read);
    return {};
  }

  const int64_t at = scan->position_of(read);
  Advice advice{.is_scan = ++scan->reads >= kReadsOfAScan,
                .unwanted = scan->run(scan->next, std::min(at, scan->wanted_to))};
  const int64_t length = scan->next - scan->start;
  if (!read.parallel) scan->chunk = 0;
  if (read.parallel && at - scan->next > kMaxGap) {
    if (length >= kMinWindow)
      scan->chunk = scan->chunk > 0 ? std::min(scan->chunk, length) : length;
    scan->start = at;
  } else {
    scan->skipped += at - scan->next;
  }
  scan->used += read.count;
  scan->next = at + read.count;
  scan->wanted_to = std::max(scan->wanted_to, scan->next);
  if (read.surprised && scan->wanted_to > scan->next) {
    // What was wanted has been dropped, or found no room.
    scan->wanted_to = scan->next;
    scan->window = scan->used = 0;
  }
  scan->seen_at = clock_;
  if (read.missed) scan->missed_at = scan->reads;

  // A scan of cached pages should not pay for looking ahead.
  if (advice.is_scan && scan->reads - scan->missed_at <= kMaxGap &&
      scan->wanted_to - scan->next <= scan->window / 2) {
    advice.wanted = scan->want_more(std::min(max_window, share()));
  }
  return advice;
}

}  // namespace varve::smgr
