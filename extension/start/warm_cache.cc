#include "extension/start/warm_cache.h"

#include <sys/stat.h>

#include "extension/cache/hold.h"
#include "extension/cache/page_list.h"
#include "extension/client/session.h"
#include "extension/pg/buffers.h"
#include "extension/pg/checksum.h"
#include "extension/pg/guard.h"
#include "extension/smgr/counters.h"
#include "extension/smgr/hint_bits.h"
#include "extension/start/local_wal.h"

extern "C" {
#include <common/file_perm.h>
#include <storage/procarray.h>
}

namespace varve::start {
namespace {

using cache::page_cache;
using cache::PageCache;

// Short, since logical slots wait for the worker's other job.
constexpr std::chrono::milliseconds kWarmingStep{100};
constexpr size_t kPagesPerRequest = 32;
// So the list takes at most 128 kB a second to keep.
constexpr std::chrono::seconds kLeastSaveInterval{2};
constexpr uint64_t kPagesListedPerSecond = 4096;

bool is_kept = false;

// The file is never synced, so it can be trusted only until the machine restarts.
std::string clean_stop(const ControlFileData& control) {
  return fmt::format("{} {} {} {}", boot_id(), control.system_identifier, control.checkPoint,
                     control.data_checksum_version);
}

// This process has no snapshot, and no lock on the relation to keep its commit log.
void hint_without_snapshot(const PageKey& key, char* page) {
  const TransactionId horizon = GetOldestActiveTransactionId();
  const pg::LockGuard lock(XactTruncationLock, LW_SHARED);
  smgr::set_hint_bits(key, page, horizon);
}

// A dirty buffer, as a lazy checkpoint leaves them, is newer than its page in the cache.
void on_postmaster_exit(int status, Datum control_file) {
  const auto& control = *reinterpret_cast<const ControlFileData*>(DatumGetPointer(control_file));
  if (status != 0 || client::mode() != client::Mode::kAttached || control.state != DB_SHUTDOWNED ||
      pg::has_dirty_buffers() || page_cache().is_locked())
    return;
  try {
    cache::save_page_list(kKeptPagesFile, clean_stop(control));
  } catch (const std::exception& error) {
    pg::log(fmt::format("could not keep the cache: {}", error.what()));
  }
}

}  // namespace

void open_cache() {
  is_kept = cache::PageListReader(kKeptPagesFile).is_for(clean_stop(pg::shared_control_file()));
  // Before the file can change, so that no list is adopted twice.
  if (fs::exists(kKeptPagesFile)) fs::rename(kKeptPagesFile, kHotPagesFile);
  is_kept = is_kept && fs::is_regular_file(fs::symlink_status(kCacheFile));
  page_cache().reset(kCacheFile, cache::size_pages, is_kept);
  ::chmod(kCacheFile, pg_file_create_mode);  // A plain server's backup may run as its group.
}

void adopt_cache() {
  if (!std::exchange(is_kept, false)) return;
  cache::PageListReader list(kHotPagesFile);
  for (size_t partition = 0; partition < PageCache::kPartitions; ++partition)
    page_cache().adopt(partition, list.next());
  page_cache().trim();
}

void discard_cache() {
  if (std::exchange(is_kept, false)) page_cache().clear();
}

void keep_cache_at_exit() {
  if (!IsPostmasterEnvironment) return;
  // Found now, since that takes a lock which a killed process may come to hold.
  pg::call([] { on_shmem_exit(on_postmaster_exit, PointerGetDatum(&pg::shared_control_file())); });
}

void CacheWarmer::step() {
  if (client::mode() != client::Mode::kAttached) return;
  if (!std::exchange(has_read_list_, true)) read_list();
  wanted_.empty() ? save_if_due() : fetch_some();
}

void CacheWarmer::read_list() {
  cache::PageListReader list(kHotPagesFile);
  for (size_t partition = 0; partition < PageCache::kPartitions; ++partition) {
    std::vector<cache::CachedPage> pages = list.next();
    pages.resize(std::min(pages.size(), page_cache().capacity_pages() / PageCache::kPartitions));
    for (const cache::CachedPage& page : pages) {
      if (page.zeros == 0 && page_cache().ticket_if_missing(page.key)) wanted_.push_back(page.key);
    }
  }
  std::sort(wanted_.rbegin(), wanted_.rend());
  save_at_ = std::chrono::steady_clock::now() + kLeastSaveInterval;
}

void CacheWarmer::fetch_some() {
  const auto until = std::chrono::steady_clock::now() + kWarmingStep;
  while (!wanted_.empty() && std::chrono::steady_clock::now() < until) {
    std::vector<PageKey> keys;
    for (const ForkId file = wanted_.back().file;
         !wanted_.empty() && wanted_.back().file == file && keys.size() < kPagesPerRequest;
         wanted_.pop_back()) {
      keys.push_back(wanted_.back());
    }
    try {
      fetch(keys);
    } catch (const Error& error) {
      // A relation may have been dropped. Any other trouble is left for a client's read to meet.
      if (error.code() != Code::kNotFound) wanted_.clear();
    }
  }
  if (wanted_.empty()) wanted_.shrink_to_fit();
}

// We hold no lock on the relation. So it must have been neither cut nor dropped since the server
// started, when the cache's clock was 0, or the sidecar might give a page of its earlier life.
void CacheWarmer::fetch(std::span<const PageKey> listed) {
  std::vector<PageKey> keys;
  std::vector<PageCache::Ticket> tickets;
  std::vector<PGAlignedBlock> blocks(listed.size());
  std::vector<char*> pages;
  for (const PageKey& key : listed) {
    const auto ticket = page_cache().ticket_if_missing(key);
    if (!ticket || !page_cache().is_unchanged(key.file.relation, 0) || page_cache().is_full(key))
      continue;
    pages.push_back(blocks[keys.size()].data);
    keys.push_back(key);
    tickets.push_back(*ticket);
  }
  if (keys.empty()) return;
  client::Wait wait(client::Wait::Kind::kBackground);
  client::sidecar().get_pages(
      {.keys = keys, .pages = pages, .lsn = cache::read_lsn(), .is_ahead = true}, wait);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (all_zero({pages[i], kPageSize})) continue;  // It may lie past the end.
    hint_without_snapshot(keys[i], pages[i]);
    pg::set_checksum(pages[i], keys[i].block);
    page_cache().fill(keys[i], pages[i], tickets[i], cache::Admission::kSpare);
  }
}

void CacheWarmer::save_if_due() {
  const auto time = std::chrono::steady_clock::now();
  if (time < save_at_) return;
  const uint64_t fetched = smgr::read_counters.total(&smgr::ReadCounters::Counts::pages_fetched);
  const PageCache::Ticket changes = page_cache().ticket();
  if (fetched == fetched_when_saved_ && changes == changes_when_saved_) return;
  fetched_when_saved_ = fetched;
  changes_when_saved_ = changes;
  save_at_ = time + kLeastSaveInterval +
             std::chrono::seconds(page_cache().census().cached / kPagesListedPerSecond);
  cache::save_page_list(kHotPagesFile, "");
}

}  // namespace varve::start
