#include "sidecar/io/ring.h"

#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/error.h"
#include "sidecar/io/background.h"
#include "sidecar/io/counters.h"

namespace varve::io {
namespace {

constexpr size_t kRingEntries = 64;
constexpr size_t kMaxRings = 32;

void submit_and_wait(io_uring* ring, std::span<Operation> operations) {
  for (Operation& operation : operations) {
    io_uring_sqe* entry = io_uring_get_sqe(ring);
    operation.prepare(entry);
    io_uring_sqe_set_data(entry, &operation);
  }
  if (operations[0].kind == Operation::Kind::kRead) ++counters.submissions;
  for (size_t pending = operations.size(); pending > 0;) {
    check_entered(io_uring_submit_and_wait(ring, pending));
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(ring, &done) == 0; --pending) {
      static_cast<Operation*>(io_uring_cqe_get_data(done))->result = done->res;
      io_uring_cqe_seen(ring, done);
    }
  }
}

size_t count_in_a_piece(std::span<const Operation> operations, size_t piece_bytes) {
  constexpr size_t kLeastCostBytes = 16 << 10;  // A request takes time, however small.
  size_t count = 0;
  for (size_t bytes = 0; count < std::min(operations.size(), kRingEntries) && bytes < piece_bytes;
       ++count) {
    bytes += std::max(operations[count].bytes.size(), kLeastCostBytes);
  }
  return count;
}

void run_system_call(Operation& operation) {
  const auto offset = static_cast<off_t>(operation.offset);
  const auto bytes = operation.bytes;
  const bool is_read = operation.kind == Operation::Kind::kRead;
  if (is_read) ++counters.submissions;
  const ssize_t result = is_read ? ::pread(operation.fd, bytes.data(), bytes.size(), offset)
                                 : ::pwrite(operation.fd, bytes.data(), bytes.size(), offset);
  operation.result = result < 0 ? -errno : static_cast<int>(result);
}

}  // namespace

void Operation::prepare(io_uring_sqe* entry) const {
  io_uring_prep_rw(kind == Kind::kRead ? IORING_OP_READ : IORING_OP_WRITE, entry, fd, bytes.data(),
                   bytes.size(), offset);
  if (no_wait) entry->rw_flags = RWF_NOWAIT;
}

void check_entered(int result) {
  if (result >= 0 || result == -EINTR || result == -EAGAIN || result == -EBUSY) return;
  // The kernel may yet write into the callers' buffers, so unwinding is not safe.
  fmt::print(stderr, "varve: {}\n", Error::from_errno(-result, "io_uring failed").what());
  std::abort();
}

void run_operations(RingPool* rings, Share& share, std::span<Operation> operations) {
  while (!operations.empty()) {
    const size_t piece_bytes = share.piece_bytes(operations[0].kind == Operation::Kind::kRead);
    const auto some = operations.first(count_in_a_piece(operations, piece_bytes));
    operations = operations.subspan(some.size());

    Work work{some.size()};
    for (const Operation& operation : some) work.bytes += operation.bytes.size();
    Turn turn(share, Background::urgency(), work);
    turn.wait();
    if (rings != nullptr) rings->run(some);
    for (Operation& operation : some) {
      if (rings != nullptr) {
        if (operation.result != -EAGAIN && operation.result != -EOPNOTSUPP) continue;
        ++counters.would_block;
      }
      run_system_call(operation);
    }
  }
}

void RingPool::Close::operator()(io_uring* ring) const {
  io_uring_queue_exit(ring);
  delete ring;
}

RingPool::RingPool() {
  Ring ring = make_ring();
  io_uring_probe* probe = io_uring_get_probe_ring(ring.get());
  const bool can_read = probe != nullptr && io_uring_opcode_supported(probe, IORING_OP_READ) != 0;
  io_uring_free_probe(probe);
  if (!can_read) throw Error(Code::kInternal, "this kernel's io_uring cannot read files");
  idle_.push_back(std::move(ring));
}

RingPool::Ring RingPool::make_ring() {
  auto ring = std::make_unique<io_uring>();
  const int result = io_uring_queue_init(kRingEntries, ring.get(), 0);
  if (result < 0) throw Error::from_errno(-result, "the kernel refuses io_uring");
  return Ring(ring.release());
}

RingPool::Ring RingPool::borrow() {
  std::unique_lock lock(mutex_);
  if (idle_.empty() && made_ < kMaxRings) {
    try {
      idle_.push_back(make_ring());
      ++made_;
    } catch (const Error&) {
      // Rings count against locked memory. Make do with those that there are.
    }
  }
  returned_.wait(lock, [this] { return !idle_.empty(); });
  Ring ring = std::move(idle_.back());
  idle_.pop_back();
  return ring;
}

void RingPool::run(std::span<Operation> operations) {
  Ring ring = borrow();
  submit_and_wait(ring.get(), operations);
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(ring));
  returned_.notify_one();
}

}  // namespace varve::io
