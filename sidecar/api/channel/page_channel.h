#pragma once

#include <future>

#include "common/channel.h"
#include "sidecar/api/channel/loops.h"
#include "sidecar/control/target.h"

namespace varve::api {

// Serves common/channel.h on a loop, for as long as it lives. It is made and destroyed off the
// loop.
class PageChannel {
 public:
  PageChannel(const Loops::Place& place, const control::Target& branch, bool exact,
              const UniqueFd& socket);
  PageChannel(const PageChannel&) = delete;
  PageChannel& operator=(const PageChannel&) = delete;
  ~PageChannel();

 private:
  // Each task holds one, and the destructor waits until none is left.
  using Busy = std::shared_ptr<void>;

  io::Task listen(Busy busy);
  bool dispatch(std::span<const channel::Ask> asks, const Busy& busy);
  io::Task serve(std::vector<channel::Ask> asks, Busy busy);
  io::Task reply(Busy busy);

  io::Loop& loop_;
  redo::AsyncRedo& async_redo_;
  io::WorkQueue& fetches_;
  const control::Target& branch_;
  bool exact_;
  const UniqueFd& socket_;
  std::optional<channel::Frames> frames_;
  std::future<void> idle_;

  size_t unanswered_ = 0;
  std::string answers_;
  bool is_replying_ = false;
};

}  // namespace varve::api
