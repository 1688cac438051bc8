// Carries out batches of file operations: on io_uring, or one by one where that is refused.
#pragma once

#include <cerrno>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>
#include "sidecar/io/scheduler.h"

struct io_uring;
struct io_uring_sqe;

namespace varve::io {

struct Operation {
  enum class Kind { kRead, kWrite };

  Kind kind = Kind::kRead;
  int fd = -1;
  bool no_wait = false;  // If it would block, it fails, and does not go to a kernel worker.
  uint64_t offset = 0;
  std::span<char> bytes;
  int result = 0;  // Bytes moved, or a negated errno.

  void prepare(io_uring_sqe* entry) const;
  bool should_retry() const { return result == -EINTR || result == -EAGAIN; }
};

// Ends the process if entering a ring has failed for good.
void check_entered(int result);

// Lends each batch a ring of its own.
class RingPool {
 public:
  // Throws if the kernel refuses io_uring.
  RingPool();

  // No more than a ring holds.
  void run(std::span<Operation> operations);

 private:
  struct Close {
    void operator()(io_uring* ring) const;
  };
  using Ring = std::unique_ptr<io_uring, Close>;

  static Ring make_ring();
  Ring borrow();

  std::mutex mutex_;
  std::condition_variable returned_;
  size_t made_ = 1;
  std::vector<Ring> idle_;
};

// In its turn. With plain system calls if there are no rings, and for whatever a ring refuses.
void run_operations(RingPool* rings, Share& share, std::span<Operation> operations);

}  // namespace varve::io
