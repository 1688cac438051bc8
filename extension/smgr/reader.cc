#include "extension/smgr/reader.h"

#include "extension/cache/hold.h"
#include "extension/client/session.h"
#include "extension/pg/checksum.h"
#include "extension/smgr/counters.h"
#include "extension/smgr/fetches.h"
#include "extension/smgr/hint_bits.h"
#include "extension/smgr/scan_detector.h"
#include "extension/smgr/short_circuit.h"

extern "C" {
#include <access/parallel.h>
}

namespace varve::smgr {

int readahead_pages = 256;

namespace {

using cache::Admission;
using cache::page_cache;

// The scans of one transaction may push out this small a part of the cache. So a table that is
// scanned again and again does come to be cached, and a large one leaves the hot set alone.
constexpr uint64_t kScanShareOfCache = 16;

struct Miss {
  PageKey key;
  char* page;
  Fetches::Ticket ticket;
};

class Reader {
 public:
  void read(PageKey first, std::span<char* const> pages, uint32_t blocks) {
    look_in_cache(first, pages);
    bool surprised = false;
    for (const Miss& miss : misses_) surprised |= !fetches_.has_good(miss.key);
    const auto [is_scan, wanted, unwanted] =
        detector_.note({first, static_cast<uint32_t>(pages.size()), !misses_.empty(), surprised,
                        IsInParallelMode()},
                       readahead_pages);
    for (int64_t i = 0; i < unwanted.count; ++i) fetches_.drop({first.file, unwanted[i]});
    if (misses_.empty() && wanted.count == 0) return;

    {
      client::Wait wait(client::Wait::Kind::kRead);
      // Where more pages are wanted, one request for all is better.
      if (misses_.size() == 1 && surprised && wanted.count == 0 &&
          read_from_layer(misses_[0].key, misses_[0].page, blocks, wait)) {
        ++read_counters->short_circuit_reads;
      } else {
        for (const Miss& miss : misses_) fetches_.need(miss.key, miss.ticket);
        for (int64_t i = 0; i < wanted.count && wanted[i] < blocks; ++i)
          fetches_.expect({first.file, wanted[i]});
        fetches_.send(wait);
        receive(wait);
      }
      read_counters->waited_us += wait.elapsed().count();
      read_counters->pages_fetched += misses_.size();
      pages_missed += misses_.size();
    }
    for (const auto& [key, page, ticket] : misses_) {
      set_hint_bits(key, page);
      pg::set_checksum(page, key.block);
      if (InRecovery) continue;  // Replay is about to change it.
      page_cache().fill(key, page, ticket,
                        is_scan ? admit_scanned(key.file) : page_cache().admit_missed(key));
    }
  }

  void prefetch(std::span<const PageKey> keys) {
    client::Wait wait(client::Wait::Kind::kRead);
    for (const PageKey& key : keys) fetches_.expect(key);
    fetches_.send(wait);
  }

  bool is_in_large_scan(const ForkId& file) const {
    return transaction_ == GetCurrentTransactionStartTimestamp() && large_scans_.contains(file);
  }

 private:
  void look_in_cache(PageKey key, std::span<char* const> pages) {
    misses_.clear();
    for (char* page : pages) {
      if (Fetches::Ticket ticket = 0; page_cache().read(key, page, ticket)) {
        fetches_.drop(key);
      } else {
        misses_.push_back({key, page, ticket});
      }
      ++key.block;
    }
    if (misses_.size() < pages.size()) read_counters->cache_hits += pages.size() - misses_.size();
  }

  void receive(client::WaitPolicy& policy) {
    std::vector<PageKey> keys;
    std::vector<char*> pages;
    for (const Miss& miss : misses_) {
      if (fetches_.take(miss.key, miss.page, policy)) continue;
      keys.push_back(miss.key);
      pages.push_back(miss.page);
    }
    if (!keys.empty())
      client::sidecar().get_pages({keys, pages, cache::read_lsn(), !client::is_replica()}, policy);
  }

  Admission admit_scanned(const ForkId& file) {
    if (const TimestampTz now = GetCurrentTransactionStartTimestamp();
        std::exchange(transaction_, now) != now) {
      scanned_pages_ = 0;
      large_scans_.clear();
    }
    if (!IsParallelWorker() &&
        ++scanned_pages_ <= page_cache().capacity_pages() / kScanShareOfCache) {
      return Admission::kEvict;
    }
    large_scans_.insert(file);
    return Admission::kSpare;
  }

  ScanDetector detector_{Fetches::kMaxAhead};
  Fetches fetches_;
  std::vector<Miss> misses_;

  TimestampTz transaction_ = 0;
  uint64_t scanned_pages_ = 0;
  std::set<ForkId> large_scans_;
};

// Within prefetch_together().
std::vector<PageKey>* gathered_prefetches = nullptr;

Reader& reader() {
  static Reader* instance = nullptr;  // Not destroyed at exit: its callbacks may still need it.
  static uint64_t target = 0;
  if (const uint64_t now = client::target_number(); std::exchange(target, now) != now) {
    delete std::exchange(instance, nullptr);
  }
  if (instance == nullptr) instance = new Reader();
  return *instance;
}

}  // namespace

void read_pages(PageKey first, std::span<char* const> pages, uint32_t blocks) {
  reader().read(first, pages, blocks);
}

void prefetch_pages(PageKey first, uint32_t count) {
  const auto gather = [&] {
    for (; count > 0; --count, ++first.block) gathered_prefetches->push_back(first);
  };
  if (gathered_prefetches != nullptr) return gather();
  if (!pg::kSharesPrefetches || !IsInParallelMode()) prefetch_together(gather);
}

void prefetch_together(const std::function<void()>& announce) {
  std::vector<PageKey> keys;
  gathered_prefetches = &keys;
  try {
    announce();
  } catch (...) {
    gathered_prefetches = nullptr;
    throw;
  }
  gathered_prefetches = nullptr;
  if (!keys.empty()) reader().prefetch(keys);
}

bool is_in_large_scan(const ForkId& file) { return reader().is_in_large_scan(file); }

}  // namespace varve::smgr
