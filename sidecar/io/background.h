#pragma once

#include <cstddef>

namespace varve::io {

// While one lives, its thread's I/O gives way to that of other threads. A device may serve requests
// in turn, so a read can be no quicker than the largest one ahead of it.
class Background {
 public:
  static constexpr size_t kPieceBytes = 64 << 10;

  Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  // Called for every batch of reads.
  static void note_read();
  // If so, this thread should move one small piece at a time.
  static bool gives_way();

 private:
  bool was_background_;
};

}  // namespace varve::io
