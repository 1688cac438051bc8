// Decides whose I/O goes to the device next. docs/internals/storage.md has the design.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "sidecar/io/background.h"

namespace varve::io {

using Clock = std::chrono::steady_clock;

class Scheduler;
class Turn;

// A limit of 0 is none.
struct Policy {
  uint32_t weight = 1;
  uint64_t max_iops = 0;
  uint64_t max_bytes_per_second = 0;
};

struct Work {
  uint64_t operations = 0;
  uint64_t bytes = 0;
};

// One tenant's claim on the device.
class Share {
 public:
  explicit Share(Scheduler& scheduler) : scheduler_(scheduler) {}

  void set_policy(Policy policy);
  bool is_limited() const { return is_limited_; }
  // How much this thread should move in one turn.
  size_t piece_bytes(bool is_read) const;
  // Its servers have read from the device by themselves, so it counts as being at work.
  void note_unscheduled_work();
  // If so, it has no limit and no rival, and its turns would all be granted at once.
  bool has_device_to_itself() const;
  // This thread has just stored so much from the bucket. Returns when it may fetch more.
  Clock::time_point note_download(uint64_t bytes);
  // All that has had its turn.
  Work done(Urgency urgency) const;

 private:
  friend class Scheduler;
  friend class Turn;

  // Its turns of one urgency.
  struct Flow {
    std::deque<Turn*> waiting;
    double finish = 0;      // Of its last turn, in virtual time.
    double own_finish = 0;  // The same in its share's own time.
    uint64_t in_flight = 0;
  };

  Scheduler& scheduler_;
  std::atomic<bool> is_limited_ = false;
  // These are under the scheduler's lock.
  Policy policy_;
  Clock::time_point ready_at_;  // As far as its limits go.
  // Runs only with its own turns. That orders its flows when its limits decide what goes.
  double own_time_ = 0;
  std::array<Flow, kUrgencies> flows_;
  Flow unlimited_;
  std::array<Work, kUrgencies> done_;
};

// The right to have some work on the device, from its grant until its end.
class Turn {
 public:
  Turn(Share& share, Urgency urgency, Work work);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  // One that has been asked for must have been granted.
  ~Turn();

  // Says whether it is granted at once. If not, some thread calls `granted`, which must not block.
  bool ask(std::function<void()> granted);
  void wait();

  // How long this thread has spent in wait(), in all.
  static Clock::duration waited_on_this_thread();

 private:
  friend class Scheduler;

  bool has_limits() const { return share_.is_limited_ && &flow_ != &share_.unlimited_; }

  Share& share_;
  Urgency urgency_;
  Share::Flow& flow_;
  Work work_;
  uint64_t units_;
  bool is_granted_ = false;
  std::function<void()> granted_;
};

// Start-time fair queueing, in which each tenant has a flow for each urgency.
class Scheduler {
 public:
  // The device is given this many units at a time. One is a request, or 16 kB of a large one.
  static constexpr uint64_t kDepth = 256;
  // While several tenants are at work: no read can be quicker than the queue ahead of it.
  static constexpr uint64_t kSharedDepth = 8;
  // Background downloads then keep to this together, since they take the network and a core too.
  static constexpr uint64_t kSharedDownloadBytesPerSecond = 64 << 20;

  // One that is off grants every turn at once, and only counts.
  explicit Scheduler(bool is_on);

  std::shared_ptr<Share> share(const std::string& name);
  // For a stop, which must not wait for a limit.
  void turn_off();

 private:
  friend class Share;
  friend class Turn;

  // These need the lock.
  void note_at_work(const Share& share);
  bool admit(Turn& turn);
  double start_of(const Turn& turn) const;
  static Turn& first_of(Share& share);
  bool has_room_for(const Turn& turn, Clock::time_point now) const;
  void grant(Turn& turn, Clock::time_point now);
  void dispatch();

  void keep_time(const std::stop_token& stop);

  std::mutex mutex_;
  bool is_on_;
  std::map<std::string, std::weak_ptr<Share>> shares_;
  std::vector<Share::Flow*> backlogged_;
  uint64_t in_flight_ = 0;
  double virtual_time_ = 0;
  const Share* last_share_ = nullptr;
  Clock::time_point last_asked_at_;
  std::atomic<Clock::time_point> shared_until_;
  Clock::time_point next_download_at_;
  Clock::time_point alarm_at_ = Clock::time_point::max();
  std::condition_variable_any alarm_changed_;
  std::jthread timer_;
};

}  // namespace varve::io
