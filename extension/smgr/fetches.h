#pragma once

#include "extension/cache/page_cache.h"
#include "extension/client/fetcher.h"

namespace varve::smgr {

// The pages that this process has asked the sidecar for, and not yet used. Nobody else waits for
// them, so they may lie here for any time; their tickets tell whether they are still good.
class Fetches {
 public:
  using Ticket = cache::PageCache::Ticket;

  // The most that may be asked for ahead of need. The rest is kept for the read in hand.
  static constexpr size_t kMaxAhead = channel::kFrames - 256;

  Fetches();

  // Whether the page is on its way, or has come, and is still good.
  bool has_good(const PageKey& key);
  // These two do nothing if so. The first is for a page that the cache has just missed.
  void need(const PageKey& key, Ticket ticket);
  void expect(const PageKey& key);
  void send(client::WaitPolicy& policy);

  // For a page that was needed. Returns false if it did not come.
  bool take(const PageKey& key, char* page, client::WaitPolicy& policy);
  void drop(const PageKey& key);

 private:
  struct Fetch {
    client::Fetcher::Frame frame;
    Ticket ticket;
    uint64_t taken_before;
    TimestampTz statement;
    bool is_ahead;
  };
  using Table = std::map<PageKey, Fetch>;

  bool has_room_ahead() const;
  void add(const PageKey& key, Ticket ticket, bool is_ahead);
  Table::iterator discard(Table::iterator fetch);
  void drop_stale();
  void follow_move();

  client::Fetcher fetcher_;
  Table table_;
  uint64_t taken_ = 0;
  uint64_t moves_ = 0;
  std::pair<TimestampTz, uint64_t> swept_at_;
};

}  // namespace varve::smgr
