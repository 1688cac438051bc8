// Carries out batches of file operations: on io_uring, or one by one where that is refused.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

struct io_uring;

namespace varve::io {

struct Operation {
  enum class Kind { kRead, kWrite, kSync };

  Kind kind = Kind::kRead;
  int fd = -1;
  uint64_t offset = 0;
  char* data = nullptr;
  uint32_t size = 0;
  int result = 0;  // Bytes moved, or a negated errno.
};

void run_with_system_calls(std::span<Operation> operations);

// Lends each batch a ring of its own.
class RingPool {
 public:
  // Throws if the kernel refuses io_uring.
  RingPool();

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

}  // namespace varve::io
