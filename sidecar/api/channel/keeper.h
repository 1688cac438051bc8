#pragma once

#include "sidecar/api/channel/loops.h"
#include "sidecar/api/channel/page_channel.h"
#include "sidecar/api/channel/wal_channel.h"

namespace varve::api {

// It does not wait.
bool has_sent(const UniqueFd& socket, const std::string& secret);

// An open channel. It outlives the call that set it up, and so is a caller of its own.
struct Channel {
  Channel(UniqueFd connected, control::Parts& parts, const v1::Branch& named);

  UniqueFd socket;
  control::Caller caller;
  control::Target branch;
  Loops::Place place;
  // It has one of these.
  std::optional<PageChannel> pages;
  std::optional<WalChannel> wal;
};

// Where a primary's other processes get channels like the first, with no call to set each up.
struct ChannelListener {
  UniqueFd socket;
  std::string secret;
  std::string proof;
  std::function<std::unique_ptr<Channel>(UniqueFd)> open;
};

// One thread for many channels, so that threads do not grow with a server's backends. It takes
// their WAL, which a server sends from one backend at a time, and frees each channel when it has
// closed.
class Keeper {
 public:
  Keeper();
  // Closes the channels.
  ~Keeper();

  // A listener replaces the last, and is closed with the last channel.
  void add(std::unique_ptr<Channel> channel, std::shared_ptr<ChannelListener> listener = nullptr);
  // It has no channels, and so no thread.
  bool is_idle() const;

 private:
  // Names what an event is about. It is never used again, since an event may come late.
  using Id = uint64_t;

  Id watch(const UniqueFd& socket, uint32_t events);
  void run();
  void accept(const ChannelListener& listener);
  void admit(Id id, const ChannelListener* listener);
  void remove(Id id, const Channel& channel);
  bool has_channels();

  UniqueFd epoll_;
  mutable std::mutex mutex_;
  std::atomic<Id> last_id_ = 0;
  std::map<Id, std::unique_ptr<Channel>> channels_;
  std::shared_ptr<ChannelListener> listener_;
  Id listener_id_ = 0;
  std::map<Id, UniqueFd> accepted_;  // Yet to send the secret. Only the thread uses these.
  bool is_running_ = false;
  bool is_closing_ = false;
  std::jthread thread_;
};

}  // namespace varve::api
