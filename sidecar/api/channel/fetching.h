#pragma once

#include <coroutine>
#include "sidecar/control/target.h"
#include "sidecar/io/loop.h"
#include "sidecar/io/read_batch.h"
#include "sidecar/io/work_queue.h"

namespace varve::api {

// Reads a batch that the loop could not, on another thread. Awaiting it says whether that worked.
// Declined, its pages would be asked for one by one, just when the device is busy or they are in
// the bucket.
class Fetching : public std::suspend_always {
 public:
  Fetching(io::Loop& loop, io::WorkQueue& threads, const control::Target& branch,
           io::ReadBatch& batch, io::Urgency urgency)
      : loop_(loop), threads_(threads), branch_(branch), batch_(batch), urgency_(urgency) {}

  // One who must wait for a limit would keep a thread from the other tenants.
  bool await_ready() const {
    return branch_.tenant().mirror() == nullptr && branch_.tenant().share()->is_limited();
  }
  void await_suspend(std::coroutine_handle<> waiter) {
    threads_.push([this, waiter] {
      fetch();
      loop_.post(waiter);
      return true;
    });
  }
  bool await_resume() const { return is_read_; }

 private:
  void fetch() noexcept {
    // Those in the queue would otherwise each wait their turn to time out.
    const remote::Mirror* mirror = branch_.tenant().mirror();
    if (mirror != nullptr && !mirror->tier().bucket.problem().empty()) return;
    try {
      const io::Background as_a_read(urgency_);
      batch_.run(branch_->store().disk());
      is_read_ = true;
    } catch (const std::exception&) {
      // Declined. GetPage will meet the same error, and report it.
    }
  }

  io::Loop& loop_;
  io::WorkQueue& threads_;
  const control::Target& branch_;
  io::ReadBatch& batch_;
  io::Urgency urgency_;
  bool is_read_ = false;
};

}  // namespace varve::api
