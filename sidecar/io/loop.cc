#include "sidecar/io/loop.h"

#include <liburing.h>
#include <sys/eventfd.h>

#include <array>
#include <future>

#include "common/error.h"
#include "sidecar/io/counters.h"
#include "sidecar/io/loop_reads.h"
#include "sidecar/io/ring.h"
#include "sidecar/io/threads.h"

namespace varve::io {
namespace {

constexpr unsigned kLoopEntries = 256;
constexpr unsigned kPollIdleMs = 2;
constexpr std::chrono::milliseconds kStall{10};

thread_local Loop* this_loop = nullptr;

}  // namespace

void Loop::Call::await_suspend(std::coroutine_handle<> waiter) {
  waiter_ = waiter;
  const bool limited = kind_ != Kind::kSleep && limit_.tv_sec > 0;
  io_uring_sqe* entry = loop_.next_entry(limited);
  switch (kind_) {
    case Kind::kSend:
      io_uring_prep_send(entry, fd_, bytes_.data(), bytes_.size(), MSG_NOSIGNAL);
      break;
    case Kind::kReceive:
      io_uring_prep_recv(entry, fd_, bytes_.data(), bytes_.size(), 0);
      break;
    case Kind::kRead:
      io_uring_prep_read(entry, fd_, bytes_.data(), bytes_.size(), 0);
      break;
    case Kind::kSleep:
      io_uring_prep_timeout(entry, &limit_, 0, 0);
      break;
  }
  io_uring_sqe_set_data(entry, static_cast<Completion*>(this));
  if (!limited) return;
  entry->flags |= IOSQE_IO_LINK;
  entry = loop_.next_entry();
  io_uring_prep_link_timeout(entry, &limit_, 0);
  io_uring_sqe_set_data(entry, nullptr);
}

void Loop::Call::complete(int result) {
  result_ = result;
  waiter_.resume();
}

Loop::Loop(bool poll) : ring_(std::make_unique<io_uring>()), bell_(::eventfd(0, EFD_CLOEXEC)) {
  if (!bell_) throw Error::system("could not make an eventfd");
  // The ring belongs to the thread that makes it.
  std::packaged_task<void()> opening([this, poll] { open(poll); });
  std::future<void> opened = opening.get_future();
  thread_ = std::thread([this, opening = std::move(opening)]() mutable {
    opening();
    if (reads_) run();
  });
  try {
    opened.get();
  } catch (...) {
    thread_.join();
    throw;
  }
}

Loop::~Loop() {
  post([this] {
    stopping_ = true;
    reads_->stop();
  });
  thread_.join();
}

void Loop::open(bool poll) {
  name_thread("varve loop");
  const auto try_flags = [this](unsigned flags) {
    io_uring_params wanted{.flags = flags, .sq_thread_idle = kPollIdleMs};
    return io_uring_queue_init_params(kLoopEntries, ring_.get(), &wanted);
  };
  int result = try_flags(poll ? IORING_SETUP_SQPOLL
                              : IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
  if (result == -EINVAL && !poll) result = try_flags(0);  // Before Linux 6.1.
  if (result < 0) throw Error::from_errno(-result, "the kernel refuses an event loop's io_uring");
  reads_ = std::make_unique<LoopReads>(*this, *ring_);
}

Loop* Loop::current() { return this_loop; }

void Loop::run() {
  this_loop = this;
  take_posts();
  while (!stopping_ || reads_->is_sweeping()) {
    reads_->submit();
    check_entered(reads_->has_finished() ? io_uring_submit_and_get_events(ring_.get())
                                         : io_uring_submit_and_wait(ring_.get(), 1));
    const auto start = std::chrono::steady_clock::now();
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(ring_.get(), &done) == 0;) {
      auto* completion = static_cast<Completion*>(io_uring_cqe_get_data(done));
      const int result = done->res;
      io_uring_cqe_seen(ring_.get(), done);
      if (completion != nullptr) completion->complete(result);
    }
    reads_->resume_some();
    // These may defer more.
    for (size_t i = 0; i < deferred_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      std::coroutine_handle<>(deferred_[i]).resume();
    }
    deferred_.clear();
    if (std::chrono::steady_clock::now() > start + kStall) ++counters.loop_stalls;
  }
  io_uring_queue_exit(ring_.get());
}

void Loop::post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(work));
  ::eventfd_write(bell_.get(), 1);
}

Task Loop::take_posts() {
  std::array<char, sizeof(eventfd_t)> count{};
  while (!stopping_) {
    co_await Call(*this, Call::Kind::kRead, bell_.get(), count, {});
    std::unique_lock lock(mutex_);
    const auto posted = std::exchange(posted_, {});
    lock.unlock();
    for (const auto& work : posted) work();
  }
}

Loop::Call Loop::send(int socket, std::string_view bytes, std::chrono::seconds limit) {
  return {*this, Call::Kind::kSend, socket, {const_cast<char*>(bytes.data()), bytes.size()}, limit};
}

Loop::Call Loop::receive(int socket, std::span<char> into, std::chrono::seconds limit) {
  return {*this, Call::Kind::kReceive, socket, into, limit};
}

Loop::Call Loop::sleep(std::chrono::seconds time) {
  return {*this, Call::Kind::kSleep, -1, {}, time};
}

io_uring_sqe* Loop::next_entry(bool linked) {
  while (io_uring_sq_space_left(ring_.get()) < (linked ? 2U : 1U)) {
    check_entered(io_uring_submit(ring_.get()));
  }
  return io_uring_get_sqe(ring_.get());
}

}  // namespace varve::io
