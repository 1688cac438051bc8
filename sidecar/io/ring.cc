#include "sidecar/io/ring.h"

#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "common/error.h"

namespace varve::io {
namespace {

constexpr size_t kRingEntries = 256;
constexpr size_t kMaxRings = 32;

void prepare(io_uring_sqe* entry, Operation& operation) {
  switch (operation.kind) {
    case Operation::Kind::kRead:
      io_uring_prep_read(entry, operation.fd, operation.data, operation.size, operation.offset);
      break;
    case Operation::Kind::kWrite:
      io_uring_prep_write(entry, operation.fd, operation.data, operation.size, operation.offset);
      break;
    case Operation::Kind::kSync:
      io_uring_prep_fsync(entry, operation.fd, IORING_FSYNC_DATASYNC);
      break;
  }
  io_uring_sqe_set_data(entry, &operation);
}

void submit_and_wait(io_uring* ring, std::span<Operation> operations) {
  for (Operation& operation : operations) prepare(io_uring_get_sqe(ring), operation);
  for (size_t pending = operations.size(); pending > 0;) {
    const int result = io_uring_submit_and_wait(ring, pending);
    if (result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY) {
      // The kernel may yet write into the caller's buffers, so unwinding is not safe.
      fmt::print(stderr, "varve: {}\n", Error::from_errno(-result, "io_uring failed").what());
      std::abort();
    }
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(ring, &done) == 0; --pending) {
      static_cast<Operation*>(io_uring_cqe_get_data(done))->result = done->res;
      io_uring_cqe_seen(ring, done);
    }
  }
}

ssize_t system_call(const Operation& operation) {
  const auto offset = static_cast<off_t>(operation.offset);
  switch (operation.kind) {
    case Operation::Kind::kRead:
      return ::pread(operation.fd, operation.data, operation.size, offset);
    case Operation::Kind::kWrite:
      return ::pwrite(operation.fd, operation.data, operation.size, offset);
    case Operation::Kind::kSync:
      break;
  }
  return ::fdatasync(operation.fd);
}

}  // namespace

void run_with_system_calls(std::span<Operation> operations) {
  for (Operation& operation : operations) {
    const ssize_t result = system_call(operation);
    operation.result = result < 0 ? -errno : static_cast<int>(result);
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
  while (!operations.empty()) {
    const size_t count = std::min(operations.size(), kRingEntries);
    submit_and_wait(ring.get(), operations.first(count));
    operations = operations.subspan(count);
  }
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(ring));
  returned_.notify_one();
}

}  // namespace varve::io
