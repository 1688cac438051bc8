#include "sidecar/ingest/ingester.h"

#include <absl/cleanup/cleanup.h>

#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::ingest {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kMaxQueuedBytes = 32 << 20;
// Enough for a full queue, whose records may each go to several pages.
constexpr uint64_t kMaxOverrunBytes = 4 * kMaxQueuedBytes;
constexpr uint64_t kShortQueueBytes = 1 << 20;
// Unless somebody waits, gather commits for a moment rather than wake for each.
constexpr auto kLinger = 5ms;
constexpr auto kCancelCheckInterval = 100ms;

// A tenant that has left this sidecar is not at fault, and whoever waits should look elsewhere.
Code code_for(const std::exception& error, Code otherwise) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr && ours->code() == Code::kUnavailable ? Code::kUnavailable : otherwise;
}
constexpr auto kFlushRetryInterval = 1s;
// Each flushed layer beyond this many slows the writer a little more: to 250 MB/s for the first,
// 125 for the second, and 1 at the worst.
constexpr size_t kEasyBacklog = 16;
constexpr auto kDelayPerByte = 4ns;
constexpr size_t kMaxExcess = 250;
// WAL that changes no page must not make a restart slow either.
constexpr uint64_t kMaxReplayPerOpenByte = 4;

}  // namespace

Ingester::Ingester(const wal::Log& log, store::Store& store, Router& router, Options options)
    : log_(log),
      store_(store),
      router_(router),
      options_(std::move(options)),
      frozen_(store.flushed_lsn()),
      ingested_(frozen_) {
  const Lsn logged = log_.head().end;
  if (logged < frozen_) {
    throw Error(Code::kDamaged, "the WAL log of {} ends at {}, before its layers do at {}",
                options_.name, logged, frozen_);
  }
  thread_ = std::thread([this, logged] { run(logged); });
}

Ingester::~Ingester() { stop(); }

void Ingester::stop() {
  std::call_once(stopped_, [this] {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    work_.notify_one();
    progress_.notify_all();
    thread_.join();
    if (flushing_.valid()) flushing_.wait();
  });
}

void Ingester::run(Lsn logged) {
  io::name_thread("varve ingest");
  try {
    replay(logged);
    while (!stopping_) {
      for (auto spans = take_queue(); !spans.empty() && ingest(spans.front()); spans.pop_front()) {
        const std::lock_guard lock(mutex_);
        queued_bytes_ -= spans.front().bytes.size();
        progress_.notify_all();
      }
      std::unique_lock lock(mutex_);
      if (std::exchange(flush_wanted_, false) && ingested() > frozen_ && !stopping_) {
        lock.unlock();
        begin_flush(ingested());
      }
    }
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    failed_ = true;
    problem_ =
        fmt::format("ingest of {} stopped after {}: {}", options_.name, ingested(), error.what());
    failure_ = code_for(error, Code::kDamaged);
    if (failure_ == Code::kDamaged) log::error("{}", problem_);
    progress_.notify_all();
  }
}

// Part of the log may be in a bucket that is down just now, or a read may fail once.
void Ingester::replay(Lsn logged) {
  for (bool is_routing = false, seemed_damaged = false;;) {
    try {
      log_.read(ingested(), logged, [&](const wal::Span& span) {
        is_routing = true;
        const bool goes_on = ingest(span);
        is_routing = false;
        return goes_on;
      });
      return;
    } catch (const Error& error) {
      // A read that came up short looks the same, and ingest would stop for good.
      if (!is_routing && error.code() == Code::kDamaged && !std::exchange(seemed_damaged, true))
        continue;
      if (is_routing || error.code() == Code::kDamaged || error.code() == Code::kOutOfRange) throw;
      std::unique_lock lock(mutex_);
      ++failed_replays_;
      replay_problem_ = error.to_wire();
      replay_failure_ = code_for(error, Code::kTimedOut);
      progress_.notify_all();
      if (progress_.wait_for(lock, kFlushRetryInterval, [this] { return stopping_.load(); }))
        return;
    }
  }
}

std::deque<wal::Span> Ingester::take_queue() {
  std::unique_lock lock(mutex_);
  work_.wait(lock, [this] { return stopping_ || flush_wanted_ || !queue_.empty(); });
  work_.wait_for(lock, kLinger, [this] { return stopping_ || waiters_ > 0; });
  return std::exchange(queue_, {});
}

bool Ingester::ingest(const wal::Span& span) {
  if (stopping_) return false;
  wal::RecordCursor cursor(options_.format, span);
  Lsn reached = span.start;
  while (const auto record = cursor.next()) {
    router_.route(*record);
    reached = record->end;
    if (store_.open_bytes() >= options_.open_layer_bytes ||
        reached - frozen_ >= kMaxReplayPerOpenByte * options_.open_layer_bytes) {
      publish(reached);
      if (!begin_flush(reached)) return false;
    }
  }
  ensure(reached == span.end, "the log holds whole records");
  publish(reached);
  return true;
}

void Ingester::publish(Lsn lsn) {
  open_bytes_ = store_.open_bytes();
  const std::lock_guard lock(mutex_);
  ingested_ = lsn;
  progress_.notify_all();
}

uint64_t Ingester::overrun_bytes() const {
  const uint64_t open = open_bytes_;
  return stalled_ ? open - std::min(open, options_.open_layer_bytes) : 0;
}

bool Ingester::is_held_up() const { return overrun_bytes() >= kMaxOverrunBytes; }

// Waits for the last flush. While that is stalled, the open layer grows past its size instead, so
// that all that is logged can be read, and GC can make room.
bool Ingester::may_overrun() {
  while (flushing_.valid() && !stopping_) {
    if (stalled_ && !is_held_up()) return true;
    if (flushing_.wait_for(kCancelCheckInterval) == std::future_status::ready) break;
  }
  return false;
}

bool Ingester::begin_flush(Lsn lsn) {
  if (may_overrun()) return true;
  if (flushing_.valid() && !flushing_.get()) return false;
  router_.save_state();
  frozen_bytes_ = store_.open_bytes();
  store_.freeze(lsn);
  frozen_ = lsn;
  open_bytes_ = 0;
  try {
    flushing_ = std::async(std::launch::async, [this] {
      io::name_thread("varve flush");
      return flush();
    });
  } catch (const std::system_error&) {
    return flush();  // There is no thread to be had.
  }
  return true;
}

// A full disk may pass, so this keeps trying, and before long the writer waits.
bool Ingester::flush() {
  const io::Background background;
  const io::LocalOnly local_only;
  for (auto pause = 5ms;;
       pause = std::min<std::chrono::milliseconds>(2 * pause, kFlushRetryInterval)) {
    try {
      store_.flush(options_.image_builder);
      frozen_bytes_ = 0;
      const std::lock_guard lock(mutex_);
      if (!failed_) problem_.clear();
      // A flush may have been passed over meanwhile.
      flush_wanted_ |= stalled_.exchange(false);
      work_.notify_one();
      progress_.notify_all();
      return true;
    } catch (const std::exception& error) {
      std::unique_lock lock(mutex_);
      const bool is_news = !stalled_.exchange(true);
      const std::string problem = fmt::format("cannot flush {}: {}", options_.name, error.what());
      if (!failed_) problem_ = problem;
      const auto* ours = dynamic_cast<const Error*>(&error);
      const bool lacks_room = ours != nullptr && ours->code() == Code::kExhausted;
      flush_failure_ = lacks_room ? Code::kExhausted : code_for(error, Code::kInternal);
      ++failed_flushes_;
      progress_.notify_all();
      if (is_news && flush_failure_ != Code::kUnavailable)
        log::error("{}; will keep trying", problem);
      if (progress_.wait_for(lock, pause, [this] { return stopping_.load(); })) {
        return false;
      }
    }
  }
}

void Ingester::wait_until(const std::function<bool()>& done, const Cancelled& cancelled,
                          bool bounded) {
  std::unique_lock lock(mutex_);
  if (done()) return;
  ++waiters_;
  const absl::Cleanup leave = [this] { --waiters_; };
  work_.notify_one();
  for (const uint64_t failed_before = failed_replays_; !done();) {
    if (failed_replays_ != failed_before && bounded)
      throw Error::from_wire(static_cast<int>(replay_failure_), replay_problem_);
    if (failed_) throw Error(failure_, "{}", problem_);
    if (stopping_) throw Error(Code::kUnavailable, "{} has left this sidecar", options_.name);
    if (progress_.wait_for(lock, kCancelCheckInterval) == std::cv_status::timeout && cancelled()) {
      throw Error(Code::kUnavailable, "the call ended while it waited for ingest");
    }
  }
}

uint64_t Ingester::memory_bytes() const {
  const std::lock_guard lock(mutex_);
  return queued_bytes_ + open_bytes_ + frozen_bytes_;
}

void Ingester::economize(bool is_needed) {
  economizes_ = is_needed;
  if (is_needed) flush_soon();
}

void Ingester::flush_soon() {
  const std::lock_guard lock(mutex_);
  flush_wanted_ = true;
  work_.notify_one();
}

void Ingester::flush_now(const Cancelled& cancelled) {
  const Lsn logged = log_.head().end;
  wait_for(logged, cancelled);
  if (store_.flushed_lsn() >= logged) return;
  flush_soon();
  std::optional<uint64_t> failed_before;
  wait_until(
      [&] {
        if (store_.flushed_lsn() >= logged) return true;
        if (!failed_before) failed_before = failed_flushes_;
        // The first to fail may have begun before whatever made room for it.
        if (failed_flushes_ >= *failed_before + 2) throw Error(flush_failure_, "{}", problem_);
        return false;
      },
      cancelled);
}

void Ingester::wait_for_room(uint64_t bytes, const Cancelled& cancelled) {
  if (const size_t backlog = store_.backlog(); backlog > kEasyBacklog && !options_.is_cut_off()) {
    const auto excess = static_cast<int64_t>(std::min(backlog - kEasyBacklog, kMaxExcess));
    std::this_thread::sleep_for(kDelayPerByte * excess * static_cast<int64_t>(bytes));
  }
  wait_until(
      [this] {
        return !failed_ &&
               queued_bytes_ + overrun_bytes() < (economizes_ ? kShortQueueBytes : kMaxQueuedBytes);
      },
      cancelled, false);
}

void Ingester::wait_for(Lsn lsn, const Cancelled& cancelled) {
  if (ingested() < lsn) wait_until([&] { return ingested() >= lsn; }, cancelled);
}

Lsn Ingester::wait_beyond(Lsn lsn, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  progress_.wait_for(lock, timeout, [&] { return ingested() > lsn; });
  return ingested();
}

void Ingester::push(wal::Span logged) {
  const std::lock_guard lock(mutex_);
  queued_bytes_ += logged.bytes.size();
  queue_.push_back(std::move(logged));
  if (queue_.size() == 1) work_.notify_one();
}

std::string Ingester::problem() const {
  const std::lock_guard lock(mutex_);
  return problem_;
}

}  // namespace varve::ingest
