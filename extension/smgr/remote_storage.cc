#include "extension/smgr/remote_storage.h"

#include <unistd.h>

#include "common/data_directory.h"
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/cache/page_state.h"
#include "extension/client/attachment.h"
#include "extension/pg/storage_manager.h"
#include "extension/smgr/counters.h"
#include "extension/smgr/lazy_checkpoint.h"
#include "extension/smgr/locality.h"
#include "extension/smgr/reader.h"
#include "extension/smgr/short_circuit.h"
#include "extension/smgr/stubs.h"

extern "C" {
#include <access/xlogrecovery.h>
}

namespace varve::smgr {
namespace {

using cache::page_cache;
using client::Mode;

// A bulk load leaves its WAL in the buffers until they are full, and then has to wait for the
// sidecar to store all of it. The WAL writer can send it meanwhile, but only a commit wakes that.
void wake_wal_writer() {
  constexpr uint64_t kEveryBytes = 1 << 20;
  static XLogRecPtr woken_at = InvalidXLogRecPtr;
  if (XactLastRecEnd >= woken_at + kEveryBytes) XLogSetAsyncXactLSN(woken_at = XactLastRecEnd);
}

bool is_always_local(SMgrRelation relation, ForkNumber fork) {
  return pg::is_temporary(pg::locator_of(relation)) || !has_history(static_cast<Fork>(fork));
}

// Runs `work` and returns true, unless the file is local.
template <typename Work>
bool if_remote(SMgrRelation relation, ForkNumber fork, Work work) {
  if (client::is_plain() || is_always_local(relation, fork)) return false;
  const ForkId file = pg::fork_id(relation, fork);
  const LocalityLock lock(file.relation, LW_SHARED);
  if (client::is_plain() || is_unlogged(file.relation)) return false;
  work(file);
  return true;
}

void hold(const PageKey& key, const char* page) {
  // A scan writes too, when it sets hint bits or vacuums.
  page_cache().write(
      key, page, page != nullptr && cache::is_sequence_page(page) && !client::is_replica(),
      is_in_large_scan(key.file) ? cache::Admission::kSpare : cache::Admission::kEvict);
}

// The cache has no page from here on that anybody could read: put() replaces any that a failed
// extension left. In recovery, the stubs cannot tell.
uint32_t end_of_cached_pages(const ForkId& file) {
  if (RecoveryInProgress()) return InvalidBlockNumber;
  std::error_code error;
  const uint64_t blocks = fs::file_size(fork_path(file), error) / kPageSize;
  if (error == std::errc::no_such_file_or_directory) return 0;
  return error || blocks >= kPagesPerSegment ? InvalidBlockNumber : blocks;
}

void forget_pages(const RelationId& relation) {
  for (const Fork fork : {Fork::kMain, Fork::kVisibility})
    page_cache().forget({relation, fork}, 0, end_of_cached_pages({relation, fork}));
}

class RemoteStorage final : public pg::StorageManager {
 public:
  bool is_plain_file(SMgrRelation relation, ForkNumber fork) override {
    return client::is_plain() || is_always_local(relation, fork) ||
           is_unlogged(pg::fork_id(relation, fork).relation);
  }

  bool read(SMgrRelation relation, ForkNumber fork, BlockNumber first,
            std::span<char* const> pages) override {
    // Not under the locality lock: nobody may have to wait for our fetch.
    if (is_plain_file(relation, fork)) return false;
    const PageKey key{pg::fork_id(relation, fork), first};
    const PageKey last{key.file, static_cast<uint32_t>(first + pages.size() - 1)};
    const BlockNumber blocks = size_including(relation, last);
    if (client::mode() == Mode::kDraining && read_while_draining(relation, key, pages)) return true;
    // If the server is detached meanwhile, the held pages are gone and the files have them all.
    try {
      read_pages(key, pages, blocks);
    } catch (const Error&) {
      if (!client::is_plain()) throw;
    }
    return !client::is_plain();
  }

  bool prefetch(SMgrRelation relation, ForkNumber fork, BlockNumber first,
                BlockNumber count) override {
    if (is_plain_file(relation, fork) || client::mode() == Mode::kDraining) return false;
    // Until then, redo is skipped.
    if (InRecovery && !reachedConsistency) return true;
    prefetch_pages({pg::fork_id(relation, fork), first}, count);
    return true;
  }

  bool write(SMgrRelation relation, ForkNumber fork, BlockNumber first,
             std::span<const char* const> pages, bool unbuffered) override {
    return if_remote(relation, fork, [&](const ForkId& file) {
      notice_buffer_write();
      for (PageKey key{file, first}; const char* page : pages) {
        if (unbuffered) {
          put(relation, key, page);
        } else {
          hold(key, page);
          write_through(relation, key, page);
        }
        ++key.block;
      }
    });
  }

  bool extend(SMgrRelation relation, ForkNumber fork, BlockNumber first, BlockNumber count,
              const char* page) override {
    return if_remote(relation, fork, [&](const ForkId& file) {
      if (uint64_t{first} + count > InvalidBlockNumber) {
        throw Error(Code::kOutOfRange, "{} cannot grow any further", describe(file));
      }
      // Catalogs may grow, and an empty index may be built: TRUNCATE and DROP need that.
      constexpr BlockNumber kEmptyIndexBlocks = 32;
      if (client::is_at_quota() && client::mode() == Mode::kAttached && fork == MAIN_FORKNUM &&
          first + count > kEmptyIndexBlocks && file.relation.number >= FirstNormalObjectId &&
          !InRecovery && CritSectionCount == 0) {
        throw Error(Code::kExhausted,
                    "could not extend {}: the tenant has reached its storage quota", describe(file))
            .with_hint(
                "Raise the quota, or delete data or branches, shorten the retention and run "
                "\"varve gc\".");
      }
      put(relation, {file, first + count - 1}, page);
      wake_wal_writer();
    });
  }

  void create(SMgrRelation relation, ForkNumber fork, bool in_redo) override {
    if (fork != INIT_FORKNUM) return StorageManager::create(relation, fork, in_redo);
    const RelationId id = pg::fork_id(relation, fork).relation;
    const LocalityLock lock(id, LW_EXCLUSIVE);
    if (!in_redo && !client::is_plain() && !is_unlogged(id)) copy_to_files(relation);
    StorageManager::create(relation, fork, in_redo);
    locality_changed();
    if (!in_redo) forget_pages(id);
  }

  void unlink(const pg::BackendLocator& locator, ForkNumber fork, bool in_redo) override {
    if (pg::is_temporary(locator)) return StorageManager::unlink(locator, fork, in_redo);
    const RelationId id = pg::relation_id(pg::locator_of(locator));
    // Postgres unlinks all of a relation's forks together.
    if (fork == MAIN_FORKNUM || fork == InvalidForkNumber) forget_pages(id);
    const bool loses_init_fork = (fork == INIT_FORKNUM || fork == InvalidForkNumber) &&
                                 ::access(fork_path({id, Fork::kInit}).c_str(), F_OK) == 0;
    const LocalityLock lock(id, LW_SHARED);
    StorageManager::unlink(locator, fork, in_redo);
    if (loses_init_fork) locality_changed();
  }

  void truncate(SMgrRelation relation, ForkNumber fork, BlockNumber old_blocks,
                BlockNumber blocks) override {
    // So that a detach does not write past the new end.
    const LocalityLock lock(pg::fork_id(relation, fork).relation, LW_SHARED);
    const ForkId file = pg::fork_id(relation, fork);
    const uint32_t end = end_of_cached_pages(file);
    StorageManager::truncate(relation, fork, old_blocks, blocks);
    if (!is_always_local(relation, fork)) page_cache().forget(file, blocks, end);
  }

 private:
  // As in md.c, a read past the end is an error. The sidecar would answer it with zeros.
  BlockNumber size_including(SMgrRelation relation, const PageKey& last) {
    const auto fork = static_cast<ForkNumber>(last.file.fork);
    const BlockNumber known = relation->smgr_cached_nblocks[fork];
    if (known != InvalidBlockNumber && last.block < known) return known;
    if (const BlockNumber blocks = size(relation, fork); last.block < blocks) return blocks;
    throw Error(Code::kDamaged, "could not read {}: it is past the end", describe(last));
  }

  // Writes a page that may lie beyond the end. The blocks before it are held as zeros, since the
  // sidecar may still have what an earlier, longer life of the file held there.
  void put(SMgrRelation relation, const PageKey& key, const char* page) {
    const BlockNumber old_blocks = size(relation, static_cast<ForkNumber>(key.file.fork));
    if (old_blocks == 0 && key.file.fork == Fork::kMain) cache::note_young_file(key.file.relation);
    for (BlockNumber block = old_blocks; block < key.block; ++block)
      hold({key.file, block}, nullptr);
    hold(key, page);
    if (key.block >= old_blocks) grow_stub(key.file, old_blocks, key.block + 1);
    write_through(relation, key, page);
  }

  // Zeros come only at the end of a file, where they are a hole already.
  static void write_through(SMgrRelation relation, const PageKey& key, const char* page) {
    // It is plain if the detach has committed since this write began.
    if (const Mode mode = client::mode();
        page == nullptr || (mode != Mode::kFilling && mode != Mode::kPlain))
      return;
    pg::write_plain_page(relation, static_cast<ForkNumber>(key.file.fork), key.block, page);
  }

  // The lock keeps the file's contents from being freed.
  static bool read_while_draining(SMgrRelation relation, PageKey key,
                                  std::span<char* const> pages) {
    const LocalityLock lock(key.file.relation, LW_SHARED);
    if (client::mode() != Mode::kDraining) return false;
    for (char* page : pages) {
      if (!page_cache().read(key, page)) {
        pg::read_plain_page(relation, static_cast<ForkNumber>(key.file.fork), key.block, page);
      }
      ++key.block;
    }
    return true;
  }

  // The relation turns out to be unlogged. This transaction wrote all of it, so all of it is held.
  void copy_to_files(SMgrRelation relation) {
    alignas(4096) std::array<char, kPageSize> page;
    for (const ForkNumber fork : {MAIN_FORKNUM, VISIBILITYMAP_FORKNUM}) {
      const BlockNumber blocks = exists(relation, fork) ? size(relation, fork) : 0;
      for (PageKey key{pg::fork_id(relation, fork)}; key.block < blocks; ++key.block) {
        const bool is_held = page_cache().read(key, page.data());
        // What it wrote before the server was attached is in the file.
        ensure(is_held || client::mode() == Mode::kDraining, "an unlogged build's pages are held");
        if (is_held) pg::write_plain_page(relation, fork, key.block, page.data());
      }
    }
  }
};

}  // namespace

void install_remote_storage() {
  static RemoteStorage storage;
  reset_locality();
  reset_lazy_checkpoints();
  read_counters.reset();
  reset_short_circuit();
  cache::reset_hold_state();
  pg::install(storage);
}

}  // namespace varve::smgr
