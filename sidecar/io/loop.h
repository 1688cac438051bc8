// An event loop: one thread and one io_uring, for sockets and the disk alike.
#pragma once

#include <linux/time_types.h>

#include <chrono>
#include <coroutine>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "common/posix.h"

struct io_uring;
struct io_uring_sqe;

namespace varve::io {

class LoopReads;

// A coroutine that starts at once and frees itself. It must neither throw nor block.
struct Task {
  struct promise_type {
    static Task get_return_object() { return {}; }
    static std::suspend_never initial_suspend() { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() {}
    static void unhandled_exception() { std::terminate(); }
  };
};

// Only post() may be called from other threads.
class Loop {
 public:
  class Completion {
   public:
    virtual void complete(int result) = 0;

   protected:
    ~Completion() = default;
  };

  // Awaiting it gives the bytes moved, or a negated errno.
  class Call final : public Completion {
   public:
    enum class Kind { kSend, kReceive, kRead, kSleep };

    Call(Loop& loop, Kind kind, int fd, std::span<char> bytes, std::chrono::seconds limit)
        : loop_(loop), kind_(kind), fd_(fd), bytes_(bytes), limit_{limit.count(), 0} {}

    static bool await_ready() { return false; }
    void await_suspend(std::coroutine_handle<> waiter);
    int await_resume() const { return result_; }

   private:
    void complete(int result) override;

    Loop& loop_;
    Kind kind_;
    int fd_;
    std::span<char> bytes_;
    __kernel_timespec limit_;
    std::coroutine_handle<> waiter_;
    int result_ = 0;
  };

  struct EndOfTurn : std::suspend_always {
    Loop& loop;
    void await_suspend(std::coroutine_handle<> waiter) { loop.deferred_.push_back(waiter); }
  };

  // Throws if the kernel refuses. With `poll`, a kernel thread watches for submissions.
  explicit Loop(bool poll);
  // The tasks that were started on it must have ended.
  ~Loop();

  void post(std::function<void()> work);
  // The loop whose thread this is, or null.
  static Loop* current();

  // With a limit, these give -ECANCELED once it has passed.
  Call send(int socket, std::string_view bytes, std::chrono::seconds limit = {});
  Call receive(int socket, std::span<char> into, std::chrono::seconds limit = {});
  Call sleep(std::chrono::seconds time);
  // Goes on when all that has completed so far is dealt with, so that work can gather.
  EndOfTurn end_of_turn() { return {{}, *this}; }

  LoopReads& reads() { return *reads_; }
  // For the caller to fill in. `linked` leaves room for one more in the same submission.
  io_uring_sqe* next_entry(bool linked = false);

 private:
  void open(bool poll);
  void run();
  Task take_posts();

  std::unique_ptr<io_uring> ring_;
  std::unique_ptr<LoopReads> reads_;
  std::vector<std::coroutine_handle<>> deferred_;
  bool stopping_ = false;

  UniqueFd bell_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  std::thread thread_;
};

}  // namespace varve::io
