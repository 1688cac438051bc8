// A channel is the fast way to pages on the sidecar's own host: a Unix socket for small requests,
// and shared memory for the pages. OpenChannel in proto/varve.proto sets one up.
//
// The client sends the secret, and gets one byte with the descriptor of kFrames pages of memory.
// From then on it sends Asks, and gets an Answer to each, in any order.
#pragma once

#include <span>
#include <string_view>

#include "common/lsn.h"
#include "common/page.h"
#include "common/posix.h"

namespace varve::channel {

inline constexpr uint32_t kVersion = 2;
inline constexpr uint32_t kFrames = 1024;
inline constexpr uint32_t kRingFrames = 512;
inline constexpr uint64_t kRingBytes = kRingFrames * kPageSize;

// As GetPage with `zeros_past_end`, and unless the channel is exact, `or_later`. The frame is the
// sidecar's until it answers.
struct Ask {
  PageKey key;
  uint16_t frame = 0;
  uint16_t is_ahead = 0;  // 1 if nobody waits for it yet.
  Lsn least;
};

// The sidecar declines whatever would fail or have to wait. GetPage then waits, or says why not.
struct Answer {
  uint32_t frame = 0;
  uint32_t served = 0;
};

// On a channel for WAL the byte comes alone, and the client answers with one that has the
// descriptor of its server's ring. There each WAL page lies at its LSN modulo kRingBytes, until an
// Append that covers it has been answered. The sidecar closes the channel at any failure, and
// AppendWal then says why.
struct Append {
  uint64_t sequence = 0;
  Lsn lsn;
  uint32_t size_bytes = 0;  // Not past the end of the ring.
  uint16_t flush = 0;
  uint16_t acknowledge = 0;
};

struct Appended {
  Lsn head;
  uint64_t resend = 0;
};

// The memory that both ends map.
class Frames {
 public:
  // Its size is sealed, so that neither end can make the other fault.
  static UniqueFd create(uint32_t count);

  Frames(const UniqueFd& memory, uint32_t count);
  Frames(const Frames&) = delete;
  Frames& operator=(const Frames&) = delete;
  ~Frames();

  char* operator[](uint32_t frame) const { return data_ + frame * kPageSize; }
  // Of a ring: from there to its end.
  std::span<char> from(Lsn lsn) const {
    return std::span(data_, size_bytes_).subspan(lsn.value % size_bytes_);
  }

 private:
  char* data_ = nullptr;
  size_t size_bytes_;
};

// Names are in the abstract namespace. These sockets do not block, and are empty on failure.
UniqueFd listen_at(std::string_view name);
UniqueFd connect_to(std::string_view name);

bool send_descriptor(const UniqueFd& socket, const UniqueFd& descriptor);
UniqueFd receive_descriptor(const UniqueFd& socket);

}  // namespace varve::channel
