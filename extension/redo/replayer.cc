#include "extension/redo/replayer.h"

#include "extension/pg/redo_quirks.h"

extern "C" {
#include <access/visibilitymap.h>
#include <catalog/storage_xlog.h>
}

// An error in here ends the process, so nothing is ever unwound and Postgres is called directly.

namespace varve::redo {
namespace {

// Every record is redirected to these two. So a copied database's pages take its source's records,
// and what Postgres keeps for each relation does not grow.
constexpr RelationId kTargetRelation{{1663, 1}, 1};
constexpr RelationId kOtherRelation{{1663, 1}, 2};

Buffer get_buffer(const PageKey& page, ReadBufferMode mode) {
  return ReadBufferWithoutRelcache(pg::to_locator(page.file.relation),
                                   static_cast<ForkNumber>(page.file.fork), page.block, mode,
                                   nullptr, true);
}

void put_page(const PageKey& page, const char* contents, size_t size) {
  const Buffer buffer = get_buffer(page, RBM_ZERO_AND_LOCK);
  std::memcpy(BufferGetPage(buffer), contents, size);
  MarkBufferDirty(buffer);
  UnlockReleaseBuffer(buffer);
}

}  // namespace

void Replayer::start() {
  PageInit(bystander_.data, BLCKSZ, 64);
  PageSetLSN(bystander_.data, Lsn::max().value);
  XLogReaderRoutine no_routines{};
  reader_ = XLogReaderAllocate(wal_segment_size, nullptr, &no_routines, nullptr);
  memory_ = AllocSetContextCreateInternal(TopMemoryContext, "varve redo", 0, 64 << 10, 1 << 20);
  // The first read sets up statistics, with system calls that the sandbox will forbid.
  ReleaseBuffer(get_buffer({{kTargetRelation}, 0}, RBM_NORMAL));
}

void Replayer::begin(const redo_protocol::Job& job, const char* base) {
  static const PGAlignedBlock zeros{};
  job_ = job;
  target_ = {{kTargetRelation, job.fork}, job.block};
  put_page(target_, base != nullptr ? base : zeros.data, BLCKSZ);
}

void Replayer::apply(const redo_protocol::Record& record, const char* bytes) {
  decode(record, bytes);
  wal_log_hints = record.hints_logged != 0;
  MemoryContext outer = MemoryContextSwitchTo(memory_);
  if (XLogRecGetRmid(reader_) == RM_SMGR_ID) {
    truncate_map();
  } else {
    redirect_blocks();
    pg::keep_to_pages(reader_);
    GetRmgr(XLogRecGetRmid(reader_)).rm_redo(reader_);
  }
  MemoryContextSwitchTo(outer);
  MemoryContextReset(memory_);
}

void Replayer::finish(std::string& out) {
  const Buffer buffer = get_buffer(target_, RBM_NORMAL);
  out.append(BufferGetPage(buffer), BLCKSZ);
  ReleaseBuffer(buffer);
}

void Replayer::decode(const redo_protocol::Record& record, const char* bytes) {
  reader_->EndRecPtr = record.end_lsn;
  reader_->ReadRecPtr = record.end_lsn - record.size_bytes;  // Near enough: only messages use it.
  auto* header = reinterpret_cast<XLogRecord*>(const_cast<char*>(bytes));
  if (record.size_bytes < SizeOfXLogRecord || header->xl_tot_len != record.size_bytes) {
    elog(ERROR, "the record has the wrong length");
  }
  decoded_.resize(DecodeXLogRecordRequiredSpace(record.size_bytes) / sizeof(uint64_t) + 1);
  reader_->record = reinterpret_cast<DecodedXLogRecord*>(decoded_.data());
  char* message = nullptr;
  if (!DecodeXLogRecord(reader_, reader_->record, header, reader_->ReadRecPtr, &message)) {
    elog(ERROR, "%s", message);
  }
}

void Replayer::redirect_blocks() {
  for (int id = 0; id <= XLogRecMaxBlockId(reader_); ++id) {
    DecodedBkpBlock& block = *XLogRecGetBlock(reader_, id);
    if (!block.in_use) continue;
    const bool same = pg::relation_id(pg::locator_of(block)).number == job_.relation_number;
    const PageKey page{{same ? kTargetRelation : kOtherRelation, static_cast<Fork>(block.forknum)},
                       block.blkno};
    pg::locator_of(block) = pg::to_locator(page.file.relation);
    // A buffer may be left from an earlier job. Its header is all that redo will look at.
    const bool is_read = !block.apply_image && (block.flags & BKPBLOCK_WILL_INIT) == 0;
    if (page != target_ && is_read) put_page(page, bystander_.data, SizeOfPageHeaderData);
  }
}

// Of a truncation's redo, only this changes a page that has a history.
void Replayer::truncate_map() {
  Relation relation = CreateFakeRelcacheEntry(pg::to_locator(kTargetRelation));
  visibilitymap_prepare_truncate(
      relation, reinterpret_cast<xl_smgr_truncate*>(XLogRecGetData(reader_))->blkno);
  FreeFakeRelcacheEntry(relation);
}

bool Replayer::read(SMgrRelation relation, ForkNumber fork, BlockNumber first,
                    std::span<char* const> pages) {
  for (PageKey key{pg::fork_id(relation, fork), first}; char* page : pages) {
    std::memcpy(page, key == target_ ? evicted_target_.data : bystander_.data, BLCKSZ);
    ++key.block;
  }
  return true;
}

bool Replayer::write(SMgrRelation relation, ForkNumber fork, BlockNumber first,
                     std::span<const char* const> pages, bool) {
  for (PageKey key{pg::fork_id(relation, fork), first}; const char* page : pages) {
    if (key == target_) std::memcpy(evicted_target_.data, page, BLCKSZ);
    ++key.block;
  }
  return true;
}

std::string Replayer::describe_position() const {
  return fmt::format("block {} of relation {} (fork {}) with the record that ends at {}",
                     job_.block, job_.relation_number, static_cast<int>(job_.fork),
                     Lsn{reader_->EndRecPtr});
}

}  // namespace varve::redo
