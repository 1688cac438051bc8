#pragma once

#include <future>

#include "common/channel.h"
#include "sidecar/redo/lane.h"
#include "sidecar/service/call.h"

namespace varve::service {

// Serves common/channel.h on a loop, for as long as it lives. It is made and destroyed off the
// loop.
class Channel {
 public:
  Channel(io::Loop& loop, redo::Lane& lane, const Target& branch, bool exact, UniqueFd socket);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

 private:
  // Each task holds one, and the destructor waits until none is left.
  using Busy = std::shared_ptr<void>;

  io::Task listen(Busy busy);
  bool dispatch(std::span<const channel::Ask> asks, const Busy& busy);
  io::Task serve(std::vector<channel::Ask> asks, Busy busy);
  io::Task reply(Busy busy);

  io::Loop& loop_;
  redo::Lane& lane_;
  const Target& branch_;
  bool exact_;
  UniqueFd socket_;
  std::optional<channel::Frames> frames_;
  std::future<void> idle_;

  size_t unanswered_ = 0;
  std::string answers_;
  bool is_replying_ = false;
};

}  // namespace varve::service
