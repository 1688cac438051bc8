#include "sidecar/redo/lane.h"

#include "common/bytes.h"
#include "common/redo_protocol.h"
#include "sidecar/io/logging.h"

namespace varve::redo {

using redo_protocol::Reply;

void Lane::Run::await_suspend(std::coroutine_handle<> waiter) {
  waiter_ = waiter;
  lane_.waiting_.push_back(this);
  if (!std::exchange(lane_.is_working_, true)) lane_.work();
}

io::Task Lane::work() {
  while (!waiting_.empty()) {
    co_await loop_.end_of_turn();
    gather();
    // Starting a worker would block. The caller's second try starts one, which is then idle.
    if (!worker_) worker_ = pool_.lend();
    if (worker_ && pool_.is_outdated(*worker_)) worker_.reset();
    bool is_well = worker_ != nullptr;

    for (std::string_view rest = request_.bytes(); is_well && !rest.empty();) {
      const int sent = co_await loop_.send(worker_->socket(), rest, Worker::kPatience);
      is_well = can_go_on(sent, 0);
      if (is_well) rest.remove_prefix(sent);
    }
    const size_t size = sizeof(Reply) + request_.pages().size() * kPageSize;
    if (reply_.size() < size) reply_.resize(size);
    for (size_t received = 0; is_well && received < size;) {
      const std::span rest(reply_.data() + received, size - received);
      const int got = co_await loop_.receive(worker_->socket(), rest, Worker::kPatience);
      received += std::max(got, 0);
      is_well = can_go_on(got, received);
    }
    finish(is_well);
  }
  if (worker_) pool_.park(std::move(worker_));
  is_working_ = false;
}

void Lane::gather() {
  request_.clear();
  for (; !waiting_.empty() && !request_.is_full(); waiting_.pop_front()) {
    Run& run = *sent_.emplace_back(waiting_.front());
    for (; !run.unsent_.empty() && !request_.is_full(); run.unsent_ = run.unsent_.subspan(1)) {
      request_.add(run.unsent_.front());
    }
  }
}

bool Lane::can_go_on(int moved, size_t received) const {
  if (moved <= 0) {
    log::warn("a redo worker {}", moved == -ECANCELED ? "stopped answering" : "died");
    return false;
  }
  return received < sizeof(Reply) ||
         read_at<Reply>({reply_.data(), received}, 0, "a reply").error_bytes == 0;
}

void Lane::finish(bool succeeded) {
  if (succeeded) {
    for (const char* result = reply_.data() + sizeof(Reply); char* page : request_.pages()) {
      std::memcpy(page, result, kPageSize);
      result += kPageSize;
    }
  } else {
    worker_.reset();
  }
  for (Run* run : sent_) {
    if (succeeded && !run->unsent_.empty()) {
      waiting_.push_back(run);
    } else {
      run->failed_ = !succeeded;
      run->waiter_.resume();
    }
  }
  sent_.clear();
}

}  // namespace varve::redo
