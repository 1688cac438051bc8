#include "extension/cache/page_state.h"

#include "extension/pg/guard.h"

extern "C" {
#include <access/clog.h>
#include <access/htup_details.h>
#include <access/nbtree.h>
#include <storage/procarray.h>
}

namespace varve::cache {
namespace {

constexpr uint32_t kSequenceMagic = 0x1717;

const PageHeaderData& header_of(const char* page) {
  return *reinterpret_cast<const PageHeaderData*>(page);
}

// The special space, if it is of the size that T takes.
template <typename T>
const T* special_space(const char* page) {
  const size_t offset = header_of(page).pd_special;
  return offset == BLCKSZ - MAXALIGN(sizeof(T)) ? reinterpret_cast<const T*>(page + offset)
                                                : nullptr;
}

}  // namespace

bool is_sequence_page(const char* page) {
  // With its padding, and its one row: a GIN page has a block number in the same place.
  const auto* magic = special_space<uint64_t>(page);
  return magic != nullptr && *magic == kSequenceMagic &&
         header_of(page).pd_lower <= SizeOfPageHeaderData + sizeof(ItemIdData);
}

// Pages that this will judge were written earlier, so they hold no xid from `next_` on.
SettledTest::SettledTest()
    : oldest_running_(GetOldestActiveTransactionId()), next_(ReadNextTransactionId()) {}

bool SettledTest::operator()(const char* page) const {
  // Builds that log their pages at the end leave the LSN at 0 or 1 until then.
  if (PageGetLSN(const_cast<char*>(page)) < static_cast<XLogRecPtr>(wal_segment_size)) return false;
  if (header_of(page).pd_special == BLCKSZ) return is_settled_heap_page(page);
  // Where a B-tree page has its cycle id, GiST and hash pages have a marker that is never 0.
  const auto* btree = special_space<BTPageOpaqueData>(page);
  return btree != nullptr && btree->btpo_cycleid == 0;
}

// Command ids and speculative tokens matter only while the tuple's writer runs.
bool SettledTest::is_settled_heap_page(const char* page) const {
  const PageHeaderData& header = header_of(page);
  if (header.pd_lower < SizeOfPageHeaderData || header.pd_lower > BLCKSZ) return false;
  const size_t count = (header.pd_lower - SizeOfPageHeaderData) / sizeof(ItemIdData);
  for (const ItemIdData& item : std::span(&header.pd_linp[0], count)) {
    if (item.lp_flags != LP_NORMAL) continue;
    if (item.lp_off + SizeofHeapTupleHeader > BLCKSZ) return false;
    const auto* tuple = reinterpret_cast<const HeapTupleHeaderData*>(page + item.lp_off);
    const HeapTupleFields& fields = tuple->t_choice.t_heap;
    if (!has_ended(fields.t_xmin)) return false;
    if (HEAP_XMAX_IS_LOCKED_ONLY(tuple->t_infomask)) continue;
    if ((tuple->t_infomask & HEAP_XMAX_IS_MULTI) != 0 || !has_ended(fields.t_xmax)) return false;
  }
  return true;
}

// The commit log gives a subtransaction no outcome until its parent has one, unless it aborted.
bool SettledTest::has_ended(uint32_t xid) const {
  if (!TransactionIdIsNormal(xid) || TransactionIdPrecedes(xid, oldest_running_) ||
      !TransactionIdPrecedes(xid, next_)) {
    return true;
  }
  XLogRecPtr ignored = 0;
  const XidStatus status = pg::call([&] { return TransactionIdGetStatus(xid, &ignored); });
  return status == TRANSACTION_STATUS_COMMITTED || status == TRANSACTION_STATUS_ABORTED;
}

}  // namespace varve::cache
