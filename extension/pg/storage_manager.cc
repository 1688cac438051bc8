#include "extension/pg/storage_manager.h"

#include <fcntl.h>

#include "extension/pg/guard.h"
#include "extension/pg/patch.h"

#if PG_VERSION_NUM >= 180000
extern "C" {
#include <storage/aio.h>
}
#endif

namespace varve::pg {
namespace {

StorageManager* manager = nullptr;

// While the hook is being proved, calls are counted and go no further.
bool probing = false;
int probes_seen = 0;

bool is_probe() {
  if (probing) ++probes_seen;
  return probing;
}

// What Postgres calls. These frames own nothing, so md.c may ereport through them.

void on_create(SMgrRelation relation, ForkNumber fork, bool in_redo) {
  if (!is_probe()) guard([&] { manager->create(relation, fork, in_redo); });
}

bool on_exists(SMgrRelation relation, ForkNumber fork) {
  return is_probe() || guard([&] { return manager->exists(relation, fork); });
}

void on_unlink(BackendLocator locator, ForkNumber fork, bool in_redo) {
  if (!is_probe()) guard([&] { manager->unlink(locator, fork, in_redo); });
}

BlockNumber on_nblocks(SMgrRelation relation, ForkNumber fork) {
  return is_probe() ? 0 : guard([&] { return manager->size(relation, fork); });
}

void on_truncate(SMgrRelation relation, ForkNumber fork, BlockNumber old_blocks,
                 BlockNumber blocks) {
  if (!is_probe()) guard([&] { manager->truncate(relation, fork, old_blocks, blocks); });
}

bool is_plain_file(SMgrRelation relation, ForkNumber fork) {
  return !is_probe() && guard([&] { return manager->is_plain_file(relation, fork); });
}

void on_writeback(SMgrRelation relation, ForkNumber fork, BlockNumber first, BlockNumber count) {
  if (is_plain_file(relation, fork)) mdwriteback(relation, fork, first, count);
}

bool did_prefetch(SMgrRelation relation, ForkNumber fork, BlockNumber first, BlockNumber count) {
  return is_probe() || guard([&] { return manager->prefetch(relation, fork, first, count); });
}

bool did_read(SMgrRelation relation, ForkNumber fork, BlockNumber first, void* pages,
              size_t count) {
  return is_probe() || guard([&] {
           return manager->read(relation, fork, first, {static_cast<char**>(pages), count});
         });
}

bool did_write(SMgrRelation relation, ForkNumber fork, BlockNumber first, void* pages, size_t count,
               bool unbuffered) {
  return is_probe() || guard([&] {
           return manager->write(relation, fork, first, {static_cast<const char**>(pages), count},
                                 unbuffered);
         });
}

bool did_extend(SMgrRelation relation, ForkNumber fork, BlockNumber first, BlockNumber count,
                const void* page) {
  return is_probe() || guard([&] {
           return manager->extend(relation, fork, first, count, static_cast<const char*>(page));
         });
}

// One entry of Postgres's table: md.c's function, and ours of the same type if it has one.
struct Entry {
  Entry() = default;
  template <typename Function>
  explicit Entry(Function* md, std::type_identity_t<Function>* replacement = nullptr)
      : stock(reinterpret_cast<void*>(md)),
        ours(reinterpret_cast<void*>(replacement != nullptr ? replacement : md)) {}

  void* stock = nullptr;
  void* ours = nullptr;
};

#if PG_VERSION_NUM >= 160000
using PageIn = const void*;
using PageOut = void*;
#else
using PageIn = char*;
using PageOut = char*;
#endif

void on_extend(SMgrRelation relation, ForkNumber fork, BlockNumber block, PageIn page,
               bool skip_sync) {
  if (!did_extend(relation, fork, block, 1, page)) mdextend(relation, fork, block, page, skip_sync);
}

#if PG_VERSION_NUM >= 160000
void on_zeroextend(SMgrRelation relation, ForkNumber fork, BlockNumber first, int count,
                   bool skip_sync) {
  if (!did_extend(relation, fork, first, count, nullptr)) {
    mdzeroextend(relation, fork, first, count, skip_sync);
  }
}

#endif

#if PG_VERSION_NUM >= 170000
bool on_prefetch(SMgrRelation relation, ForkNumber fork, BlockNumber first, int count) {
  return did_prefetch(relation, fork, first, count) || mdprefetch(relation, fork, first, count);
}

void on_readv(SMgrRelation relation, ForkNumber fork, BlockNumber first, void** pages,
              BlockNumber count) {
  if (!did_read(relation, fork, first, pages, count)) mdreadv(relation, fork, first, pages, count);
}

void on_writev(SMgrRelation relation, ForkNumber fork, BlockNumber first, const void** pages,
               BlockNumber count, bool skip_sync) {
  if (!did_write(relation, fork, first, pages, count, skip_sync)) {
    mdwritev(relation, fork, first, pages, count, skip_sync);
  }
}

#else
bool on_prefetch(SMgrRelation relation, ForkNumber fork, BlockNumber block) {
  return did_prefetch(relation, fork, block, 1) || mdprefetch(relation, fork, block);
}

void on_read(SMgrRelation relation, ForkNumber fork, BlockNumber block, PageOut page) {
  if (!did_read(relation, fork, block, &page, 1)) mdread(relation, fork, block, page);
}

void on_write(SMgrRelation relation, ForkNumber fork, BlockNumber block, PageIn page,
              bool skip_sync) {
  if (!did_write(relation, fork, block, &page, 1, skip_sync)) {
    mdwrite(relation, fork, block, page, skip_sync);
  }
}
#endif

#if PG_VERSION_NUM >= 180000
int zero_device = -1;

// An I/O handle can only be completed by a real read. Without md.c's callback its result is taken
// as a count of blocks, so once the pages are in place, read that many bytes from /dev/zero.
void on_startreadv(PgAioHandle* handle, SMgrRelation relation, ForkNumber fork, BlockNumber first,
                   void** pages, BlockNumber count) {
  if (is_probe()) return;
  if (!did_read(relation, fork, first, pages, count)) {
    mdstartreadv(handle, relation, fork, first, pages, count);
    return;
  }
  static std::array<char, MAX_IO_COMBINE_LIMIT> scratch;
  iovec* vector = nullptr;
  pgaio_io_get_iovec(handle, &vector);
  *vector = {scratch.data(), count};
  pgaio_io_set_target_smgr(handle, relation, fork, first, static_cast<int>(count), false);
  pgaio_io_set_flag(handle, PGAIO_HF_SYNCHRONOUS);
  pgaio_io_start_readv(handle, zero_device, 1, 0);
}

void prepare_reads() {
  zero_device = ::open("/dev/zero", O_RDONLY | O_CLOEXEC);
  if (zero_device < 0) throw Error::system("could not open /dev/zero");
}

#else
void prepare_reads() {}
#endif

std::vector<Entry> table() {
  // clang-format off
  return {
      Entry(mdinit),
      Entry(),
      Entry(mdopen),
      Entry(mdclose),
      Entry(mdcreate, on_create),
      Entry(mdexists, on_exists),
      Entry(mdunlink, on_unlink),
      Entry(mdextend, on_extend),
#if PG_VERSION_NUM >= 160000
      Entry(mdzeroextend, on_zeroextend),
#endif
      Entry(mdprefetch, on_prefetch),
#if PG_VERSION_NUM >= 180000
      Entry(mdmaxcombine),
      Entry(mdreadv, on_readv),
      Entry(mdstartreadv, on_startreadv),
      Entry(mdwritev, on_writev),
#elif PG_VERSION_NUM >= 170000
      Entry(mdreadv, on_readv),
      Entry(mdwritev, on_writev),
#else
      Entry(mdread, on_read),
      Entry(mdwrite, on_write),
#endif
      Entry(mdwriteback, on_writeback),
      Entry(mdnblocks, on_nblocks),
      Entry(mdtruncate, on_truncate),
      Entry(mdimmedsync),
#if PG_VERSION_NUM >= 170000
      Entry(mdregistersync),
#endif
#if PG_VERSION_NUM >= 180000
      Entry(mdfd),
#endif
  };
  // clang-format on
}

void replace_table() {
  std::vector<void*> stock;
  std::vector<void*> ours;
  for (const Entry& entry : table()) {
    stock.push_back(entry.stock);
    ours.push_back(entry.ours);
  }
  overwrite(find_table(stock, "storage manager functions"), ours);
}

// The compiler may have called md.c directly in places. So make each call on a relation that does
// not exist, and see that it arrives.
void prove_hook() {
  SMgrRelationData fake{};
  // As another backend's temporary relation, it has no buffers to look for.
  const_cast<BackendLocator&>(locator_of(&fake)) = {to_locator({{1663, 1}, UINT32_MAX}), INT16_MAX};
  std::ranges::fill(fake.smgr_cached_nblocks, InvalidBlockNumber);
  SMgrRelation relation = &fake;
  ForkNumber fork = MAIN_FORKNUM;
  BlockNumber blocks = 0;
  PGAlignedBlock page{};

  const auto probe = [](const char* name, auto body) {
    probes_seen = 0;
    probing = true;
    try {
      call(body);
    } catch (const Reported&) {
      // md.c got the call, and found no such file.
    }
    probing = false;
    if (probes_seen == 0) throw cannot_hook(fmt::format("{}() bypasses the table", name));
  };
  probe("smgrexists", [&] { smgrexists(relation, fork); });
  probe("smgrnblocks", [&] { smgrnblocks(relation, fork); });
  probe("smgrextend", [&] { smgrextend(relation, fork, 0, page.data, true); });
  probe("smgrwrite", [&] { smgrwrite(relation, fork, 0, page.data, true); });
  probe("smgrread", [&] { smgrread(relation, fork, 0, page.data); });
  probe("smgrwriteback", [&] { smgrwriteback(relation, fork, 0, 1); });
#if PG_VERSION_NUM >= 160000
  probe("smgrzeroextend", [&] { smgrzeroextend(relation, fork, 0, 1, true); });
#endif
#if PG_VERSION_NUM >= 170000
  probe("smgrprefetch", [&] { smgrprefetch(relation, fork, 0, 1); });
#else
  probe("smgrprefetch", [&] { smgrprefetch(relation, fork, 0); });
#endif
#if PG_VERSION_NUM >= 180000
  probe("smgrstartreadv", [&] { smgrstartreadv(nullptr, relation, fork, 0, nullptr, 0); });
  probe("smgrtruncate", [&] { smgrtruncate(relation, &fork, 1, &blocks, &blocks); });
#else
  probe("smgrtruncate", [&] { smgrtruncate2(relation, &fork, 1, &blocks, &blocks); });
#endif
  probe("smgrcreate", [&] { smgrcreate(relation, fork, false); });
  probe("smgrdounlinkall", [&] { smgrdounlinkall(&relation, 1, false); });
}

}  // namespace

void StorageManager::create(SMgrRelation relation, ForkNumber fork, bool in_redo) {
  call([&] { mdcreate(relation, fork, in_redo); });
}

void StorageManager::unlink(const BackendLocator& locator, ForkNumber fork, bool in_redo) {
  call([&] { mdunlink(locator, fork, in_redo); });
}

void StorageManager::truncate(SMgrRelation relation, ForkNumber fork, BlockNumber old_blocks,
                              BlockNumber blocks) {
  call([&] { mdtruncate(relation, fork, old_blocks, blocks); });
}

bool StorageManager::exists(SMgrRelation relation, ForkNumber fork) {
  return call([&] { return mdexists(relation, fork); });
}

BlockNumber StorageManager::size(SMgrRelation relation, ForkNumber fork) {
  return call([&] { return mdnblocks(relation, fork); });
}

void install(StorageManager& replacement) {
  if (manager == nullptr) {
    prepare_reads();
    replace_table();
  }
  manager = &replacement;
  prove_hook();
}

void read_plain_page(SMgrRelation relation, ForkNumber fork, BlockNumber block, char* page) {
#if PG_VERSION_NUM >= 170000
  void* only = page;
  call([&] { mdreadv(relation, fork, block, &only, 1); });
#else
  call([&] { mdread(relation, fork, block, page); });
#endif
}

void write_plain_page(SMgrRelation relation, ForkNumber fork, BlockNumber block, const char* page) {
#if PG_VERSION_NUM >= 170000
  const void* only = page;
  call([&] { mdwritev(relation, fork, block, &only, 1, false); });
#else
  call([&] { mdwrite(relation, fork, block, const_cast<char*>(page), false); });
#endif
}

}  // namespace varve::pg
