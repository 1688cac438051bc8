// Channels, the fast ways in from the sidecar's own host. See common/channel.h.
#pragma once

#include "sidecar/api/channel/keeper.h"
#include "sidecar/control/operations.h"

namespace varve::api {

// Sets channels up, and owns them until their sockets close.
class Channels {
 public:
  explicit Channels(Loops& loops) : loops_(loops) {}

  // The call OpenChannel.
  void open(const control::Caller& caller, const control::Source<v1::OpenChannelRequest>& receive,
            const control::Sink<v1::OpenChannelResponse>& send);

 private:
  std::unique_ptr<Channel> begin(control::Parts& parts, const v1::OpenChannelRequest& request,
                                 UniqueFd socket);
  void keep(std::unique_ptr<Channel> channel, std::shared_ptr<ChannelListener> listener);

  Loops& loops_;
  std::mutex mutex_;
  // WAL and pages are kept apart, since a commit may wait for long.
  std::map<std::tuple<const branch::Branch*, Epoch, bool>, Keeper> keepers_;
};

}  // namespace varve::api
