#include "sidecar/io/loop_reads.h"

#include <liburing.h>

#include <algorithm>
#include <bit>

#include "common/page.h"
#include "sidecar/io/counters.h"
#include "sidecar/io/local_file.h"

namespace varve::io {
namespace {

// Enough to keep a device busy, and well within its queue, which would refuse the rest.
constexpr size_t kMaxInFlight = 32;
// Of finished reads in one turn, so that the device and the clients get new work while we are busy
// with the rest.
constexpr size_t kResumeBytes = 64 << 10;
constexpr size_t kUnitBytes = LoopReads::kArenaBytes / 64;  // A bit for each.
constexpr size_t kMaxRegisteredFiles = 4096;
constexpr std::chrono::seconds kSweepInterval{1};

uint64_t unit_mask(size_t size) { return (uint64_t{1} << (size / kUnitBytes)) - 1; }

}  // namespace

Reading::Reading(Loop& loop, ReadBatch& batch, size_t alignment, Urgency urgency)
    : reads_(loop.reads()), batch_(batch), urgency_(urgency) {
  const size_t size = batch.merge(alignment);
  if (size == 0) return;
  if (alignment <= kUnitBytes) registered_ = reads_.borrow(size);
  if (registered_.empty()) unregistered_ = AlignedBuffer(size, alignment);
  const auto placed = batch.place(registered_.empty() ? unregistered_.span() : registered_);
  parts_.reserve(placed.size());
  for (Read& read : placed) parts_.emplace_back(*this, read);
  if (!std::ranges::all_of(parts_, [](const Part& part) { return part.file != nullptr; }))
    parts_.clear();
}

Reading::~Reading() { reads_.give_back(registered_); }

void Reading::await_suspend(std::coroutine_handle<> waiter) {
  waiter_ = waiter;
  pending_ = parts_.size();
  Work work{parts_.size()};
  for (const Part& part : parts_) work.bytes += part.read.into.size();
  turn_.emplace(static_cast<const LocalFile&>(*parts_[0].file).share(), urgency_, work);
  const auto granted = [this] {
    waited_ = Clock::now() - asked_at_;
    if (Loop::current() == &reads_.loop_) return start();
    reads_.loop_.post([this] { start(); });
  };
  asked_at_ = Clock::now();
  if (turn_->ask(granted)) start();
}

void Reading::start() {
  for (Part& part : parts_) reads_.waiting_.push_back(&part);
}

void Reading::Part::complete(int result) {
  if (result == -EAGAIN) ++counters.would_block;
  read.done = std::max(result, 0);
  --whole.reads_.in_flight_;
  if (--whole.pending_ > 0) return;
  whole.turn_.reset();
  whole.reads_.finished_.push_back(&whole);
}

LoopReads::LoopReads(Loop& loop, io_uring& ring)
    : loop_(loop), ring_(ring), arena_(kArenaBytes, kUnitBytes) {
  const iovec whole{arena_.data(), arena_.size()};
  if (io_uring_register_buffers(&ring_, &whole, 1) == 0) free_units_ = UINT64_MAX;
  if (io_uring_register_files_sparse(&ring_, kMaxRegisteredFiles) == 0) {
    files_.resize(kMaxRegisteredFiles);
  }
}

std::span<char> LoopReads::borrow(size_t size) {
  size = round_up(size, kUnitBytes);
  if (size > arena_.size() / 2) return {};
  uint64_t starts = free_units_;
  for (size_t unit = 1; unit < size / kUnitBytes; ++unit) starts &= free_units_ >> unit;
  if (starts == 0) return {};
  const size_t first = std::countr_zero(starts);
  free_units_ &= ~(unit_mask(size) << first);
  return arena_.span().subspan(first * kUnitBytes, size);
}

void LoopReads::give_back(std::span<char> buffer) {
  if (buffer.empty()) return;
  free_units_ |= unit_mask(buffer.size()) << (buffer.data() - arena_.data()) / kUnitBytes;
}

void LoopReads::submit() {
  if (waiting_.empty() || in_flight_ == kMaxInFlight) return;
  ++counters.submissions;
  for (; !waiting_.empty() && in_flight_ < kMaxInFlight; waiting_.pop_front(), ++in_flight_) {
    Reading::Part& part = *waiting_.front();
    const auto& file = static_cast<const LocalFile&>(*part.file);
    const bool is_registered = register_file(file);
    io_uring_sqe* entry = loop_.next_entry();
    Operation{Operation::Kind::kRead, file.fd(), file.no_wait(), part.read.offset, part.read.into}
        .prepare(entry);
    if (!part.whole.registered_.empty()) entry->opcode = IORING_OP_READ_FIXED;
    if (is_registered) entry->flags |= IOSQE_FIXED_FILE;
    io_uring_sqe_set_data(entry, static_cast<Loop::Completion*>(&part));
  }
}

void LoopReads::resume_some() {
  for (size_t bytes = 0; bytes < kResumeBytes && !finished_.empty();) {
    const Reading& reading = *finished_.front();
    finished_.pop_front();
    for (const Reading::Part& part : reading.parts_) bytes += std::max(part.read.done, kPageSize);
    reading.waiter_.resume();
  }
}

bool LoopReads::register_file(const LocalFile& file) {
  int fd = file.fd();
  was_used_ = true;
  if (static_cast<size_t>(fd) >= files_.size()) return false;
  if (!files_[fd].expired()) return true;
  if (io_uring_register_files_update(&ring_, fd, &fd, 1) != 1) return false;
  files_[fd] = file.lifetime();
  registered_files_.push_back(fd);
  if (!is_sweeping()) sweep_files();
  return true;
}

// A registered file keeps its space, even when it has been deleted and closed.
Task LoopReads::sweep_files() {
  while (!registered_files_.empty() && !stopping_) {
    Loop::Call pause = loop_.sleep(kSweepInterval);
    sweep_ = &pause;
    co_await pause;
    // With a polling thread, reads that were put on the ring may not have reached their files yet.
    const bool is_idle = !std::exchange(was_used_, false) && in_flight_ == 0;
    std::erase_if(registered_files_, [&](int fd) {
      if (!is_idle && !files_[fd].expired()) return false;
      int none = -1;
      io_uring_register_files_update(&ring_, fd, &none, 1);
      files_[fd].reset();
      return true;
    });
  }
  sweep_ = nullptr;
}

void LoopReads::stop() {
  stopping_ = true;
  if (!is_sweeping()) return;
  io_uring_sqe* entry = loop_.next_entry();
  io_uring_prep_timeout_remove(entry, reinterpret_cast<uintptr_t>(sweep_), 0);
  io_uring_sqe_set_data(entry, nullptr);
}

}  // namespace varve::io
