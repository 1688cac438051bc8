#pragma once

#include <sys/types.h>

#include "common/channel.h"
#include "sidecar/control/target.h"

namespace varve::api {

struct WalRing {
  WalRing(const UniqueFd& memory, ino_t number)
      : frames(memory, channel::kRingFrames), inode(number) {}

  channel::Frames frames;
  ino_t inode;
};

class WalChannel {
 public:
  WalChannel(const control::Target& branch, const UniqueFd& socket);

  // Takes one message, which must have come. Returns false if the channel has ended or failed. A
  // server's channels share `last_ring`, so that its ring is mapped once.
  bool serve(std::shared_ptr<const WalRing>& last_ring);

 private:
  bool take_ring(std::shared_ptr<const WalRing>& last_ring);
  bool take_append();
  void reply(std::string_view bytes) const;

  const control::Target& branch_;
  const UniqueFd& socket_;
  std::shared_ptr<const WalRing> ring_;
};

}  // namespace varve::api
