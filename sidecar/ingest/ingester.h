#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "common/cancelled.h"
#include "sidecar/ingest/router.h"
#include "sidecar/wal/log.h"

namespace varve::ingest {

// A thread that carries one branch's WAL from its log into its store. Another flushes the store
// meanwhile.
class Ingester {
 public:
  struct Options {
    std::string name;  // For the log.
    wal::WalFormat format;
    uint64_t open_layer_bytes = 0;
    store::ImageBuilder image_builder;  // Called during a flush.
    // Whether a backlog is for want of a bucket, which no slowing of the writer would help.
    std::function<bool()> is_cut_off;
  };

  // Begins with what the log has beyond the store.
  Ingester(const wal::Log& log, store::Store& store, Router& router, Options options);
  Ingester(const Ingester&) = delete;
  Ingester& operator=(const Ingester&) = delete;
  ~Ingester();
  // When this returns, it touches no more files. Whoever waits for it gets an error.
  void stop();

  // The writer calls this before it logs WAL, which is how overload slows it.
  void wait_for_room(uint64_t bytes, const Cancelled& cancelled);
  void push(wal::Span logged);

  Lsn ingested() const { return ingested_; }
  // `lsn` must be in the log. Throws if ingest has stopped short of it.
  void wait_for(Lsn lsn, const Cancelled& cancelled);
  // Returns ingested() once that is past `lsn`, or else after the time given.
  Lsn wait_beyond(Lsn lsn, std::chrono::milliseconds timeout);
  // Returns when all that has been logged so far is in layer files. Throws if the flush fails.
  void flush_now(const Cancelled& cancelled);
  bool is_flushing() const { return frozen_bytes_ > 0 && !stalled_; }
  // What the queue, the open layer and the frozen one take.
  uint64_t memory_bytes() const;
  // Flushes what has been ingested, and from then on keeps the queue short.
  void economize(bool is_needed);

  // Why ingest has stopped or stalled; empty if all is well.
  std::string problem() const;
  // Whether a flush that keeps failing holds ingest up. Takes no lock, so a Cancelled may ask.
  bool is_held_up() const;

 private:
  void run(Lsn logged);
  void flush_soon();
  void replay(Lsn logged);
  std::deque<wal::Span> take_queue();
  // Each returns false if the thread is to stop.
  bool ingest(const wal::Span& span);
  bool begin_flush(Lsn lsn);
  bool flush();
  bool may_overrun();
  uint64_t overrun_bytes() const;
  void publish(Lsn lsn);
  // A `bounded` wait gives up when the bucket keeps ingest from its WAL.
  void wait_until(const std::function<bool()>& done, const Cancelled& cancelled,
                  bool bounded = true);

  const wal::Log& log_;
  store::Store& store_;
  Router& router_;
  Options options_;
  Lsn frozen_;
  std::future<bool> flushing_;
  std::atomic<Lsn> ingested_;
  std::atomic<uint64_t> open_bytes_ = 0;
  std::atomic<uint64_t> frozen_bytes_ = 0;
  std::atomic<bool> economizes_ = false;

  mutable std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  std::deque<wal::Span> queue_;
  uint64_t queued_bytes_ = 0;  // Includes spans that the thread has taken and not finished.
  int waiters_ = 0;
  bool flush_wanted_ = false;
  std::string problem_;
  bool failed_ = false;
  uint64_t failed_replays_ = 0;
  std::string replay_problem_;
  Code replay_failure_ = Code::kTimedOut;
  Code failure_ = Code::kDamaged;
  uint64_t failed_flushes_ = 0;
  Code flush_failure_ = Code::kInternal;
  std::atomic<bool> stalled_ = false;
  std::atomic<bool> stopping_ = false;
  std::once_flag stopped_;
  std::thread thread_;
};

}  // namespace varve::ingest
