#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace varve::io {

enum class Urgency : uint8_t {
  kNow,    // A read that somebody waits for, or WAL.
  kAhead,  // Read-ahead.
  kBackground,
};
inline constexpr size_t kUrgencies = 3;

// While one lives, its thread gives way to reads and commits. A device may serve requests in
// turn, so a read can be no quicker than the largest one ahead of it.
class Background {
 public:
  static constexpr size_t kPieceBytes = 64 << 10;
  static constexpr std::chrono::milliseconds kUsualLull{20};

  explicit Background(Urgency urgency = Urgency::kBackground);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  // This thread's.
  static Urgency urgency();
  // Called for every batch of reads. More may follow for that long.
  static void note_foreground(std::chrono::milliseconds lasts = kUsualLull);
  // Called in its place for every small commit.
  static void note_commit();
  static bool has_commits();
  // Whether one has lately been so quick that a piece ahead of it would double its time.
  static bool has_quick_commits();
  // Called before each piece of I/O. A quick commit is a few requests, one after another, and this
  // keeps it from finding a new piece ahead of each.
  static void let_commits_finish();
  // If so, this thread should move one small piece at a time.
  static bool gives_way();
  // Called between small steps of computing. A loop that wakes on our core would otherwise wait for
  // the end of our time slice.
  static void offer_core();

 private:
  Urgency outer_;
};

// Lives while a small commit is on the device.
class Committing {
 public:
  Committing();
  Committing(const Committing&) = delete;
  Committing& operator=(const Committing&) = delete;
  ~Committing();

 private:
  std::chrono::steady_clock::time_point began_at_ = std::chrono::steady_clock::now();
};

// On, for its own thread, while one lives.
template <typename Tag>
class ThreadFlag {
 public:
  ThreadFlag() : was_on_(std::exchange(is_on_, true)) {}
  ThreadFlag(const ThreadFlag&) = delete;
  ThreadFlag& operator=(const ThreadFlag&) = delete;
  ~ThreadFlag() { is_on_ = was_on_; }

  static bool is_on() { return is_on_; }

 private:
  static inline thread_local bool is_on_ = false;
  bool was_on_;
};

// I/O is not held to its tenant's limits. It is for transfers to and from the bucket, whose threads
// all tenants share.
using Unlimited = ThreadFlag<struct UnlimitedTag>;
// Reads of evicted files throw kTimedOut at once. It is for optional work that commits may be
// waiting behind.
using LocalOnly = ThreadFlag<struct LocalOnlyTag>;
// While commits are made, each piece is synced as it is written, since a commit's sync waits
// for all that is in the device's cache. It is for work that may as well take longer.
using WriteThrough = ThreadFlag<struct WriteThroughTag>;

}  // namespace varve::io
