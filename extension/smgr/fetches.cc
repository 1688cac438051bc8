#include "extension/smgr/fetches.h"

#include "extension/cache/hold.h"
#include "extension/client/session.h"
#include "extension/smgr/counters.h"

namespace varve::smgr {

namespace {

using cache::page_cache;

// In pages taken. A scan that is still running takes its own sooner than this.
constexpr uint64_t kStaleAfter = channel::kFrames;
constexpr uint64_t kSweepInterval = 64;

}  // namespace

Fetches::Fetches()
    : fetcher_([](client::WaitPolicy& policy) {
        return client::sidecar().open_link(client::use_shared_memory, client::is_replica(), policy);
      }) {}

bool Fetches::has_good(const PageKey& key) {
  const auto found = table_.find(key);
  if (found == table_.end()) return false;
  if (page_cache().is_unchanged(key, found->second.ticket)) return true;
  discard(found);
  return false;
}

void Fetches::need(const PageKey& key, Ticket ticket) {
  if (!has_good(key) && fetcher_.free_frames() > 0) add(key, ticket, false);
}

void Fetches::expect(const PageKey& key) {
  if (has_good(key)) return;
  const auto ticket = page_cache().ticket_if_missing(key);
  if (!ticket) return;
  if (!has_room_ahead()) drop_stale();
  if (has_room_ahead()) add(key, *ticket, true);
}

void Fetches::follow_move() {
  if (const uint64_t now = client::moves(); std::exchange(moves_, now) != now) fetcher_.drop_link();
}

bool Fetches::has_room_ahead() const {
  return channel::kFrames - fetcher_.free_frames() < kMaxAhead;
}

void Fetches::add(const PageKey& key, Ticket ticket, bool is_ahead) {
  table_.emplace(key, Fetch{fetcher_.ask(key, is_ahead), ticket, taken_,
                            GetCurrentStatementStartTimestamp(), is_ahead});
}

// The minimum LSN is read after the misses, so it covers whatever was evicted before them.
void Fetches::send(client::WaitPolicy& policy) {
  follow_move();
  fetcher_.send(cache::read_lsn(), policy);
}

bool Fetches::take(const PageKey& key, char* page, client::WaitPolicy& policy) {
  ++taken_;
  const auto found = table_.find(key);
  if (found == table_.end()) return false;
  follow_move();
  const Fetch fetch = found->second;
  const char* fetched = fetcher_.await(fetch.frame, policy);
  if (fetched == nullptr) {
    discard(found);
    return false;
  }
  std::memcpy(page, fetched, kPageSize);
  if (fetch.is_ahead) ++read_counters->readahead_used;
  fetcher_.release(fetch.frame);
  table_.erase(found);
  return true;
}

void Fetches::drop(const PageKey& key) {
  if (const auto found = table_.find(key); found != table_.end()) discard(found);
}

Fetches::Table::iterator Fetches::discard(Table::iterator fetch) {
  if (fetch->second.is_ahead) ++read_counters->readahead_wasted;
  fetcher_.release(fetch->second.frame);
  return table_.erase(fetch);
}

// What scans that stopped early have left behind.
void Fetches::drop_stale() {
  const std::pair now(GetCurrentStatementStartTimestamp(), taken_ / kSweepInterval);
  if (std::exchange(swept_at_, now) == now) return;
  for (auto each = table_.begin(); each != table_.end();) {
    const Fetch& fetch = each->second;
    const bool is_stale = fetch.statement != now.first || taken_ - fetch.taken_before > kStaleAfter;
    each = is_stale ? discard(each) : std::next(each);
  }
}

}  // namespace varve::smgr
