#include "extension/smgr/hint_bits.h"

#include "extension/pg/guard.h"

extern "C" {
#include <access/clog.h>
#include <access/htup_details.h>
}

namespace varve::smgr {
namespace {

// The commit log of older transactions may not be in memory, and the reader may want just one row.
constexpr uint32_t kRecentXids = 1 << 19;
constexpr int kMostOldXidsPerPage = 4;

class EndedTransactions {
 public:
  explicit EndedTransactions(TransactionId xmin) : xmin_(xmin) {}

  // Which of the two bits tells how it ended, or 0.
  uint16_t hint(TransactionId xid, uint16_t if_committed, uint16_t if_aborted) {
    if (std::exchange(last_xid_, xid) != xid) last_status_ = look_up(xid);
    if (last_status_ == TRANSACTION_STATUS_COMMITTED) return if_committed;
    return last_status_ == TRANSACTION_STATUS_ABORTED ? if_aborted : 0;
  }

 private:
  static constexpr XidStatus kUnknown = TRANSACTION_STATUS_IN_PROGRESS;

  XidStatus look_up(TransactionId xid) {
    if (!TransactionIdIsNormal(xid) || !TransactionIdIsNormal(xmin_) ||
        !TransactionIdPrecedes(xid, xmin_) || TransactionIdPrecedes(xid, pg::oldest_logged_xid()))
      return kUnknown;
    if (xmin_ - xid > kRecentXids && ++old_xids_ > kMostOldXidsPerPage) return kUnknown;
    return pg::call([xid] {
      XLogRecPtr commit = InvalidXLogRecPtr;
      const XidStatus status = TransactionIdGetStatus(xid, &commit);
      // It is not running, so it was when a server crashed, or at the point of this branch.
      if (status == TRANSACTION_STATUS_IN_PROGRESS) return XidStatus{TRANSACTION_STATUS_ABORTED};
      // A crash could still take back an asynchronous commit.
      return commit != InvalidXLogRecPtr && XLogNeedsFlush(commit) ? kUnknown : status;
    });
  }

  TransactionId xmin_;
  TransactionId last_xid_ = InvalidTransactionId;
  XidStatus last_status_ = kUnknown;
  int old_xids_ = 0;
};

std::span<const ItemIdData> items_of(const PageHeaderData& header) {
  if (header.pd_lower < SizeOfPageHeaderData || header.pd_lower > BLCKSZ) return {};
  return {&header.pd_linp[0], (header.pd_lower - SizeOfPageHeaderData) / sizeof(ItemIdData)};
}

// Another access method may also do without special space. But its items would not all have a
// tuple's header, with one of them naming its own place.
bool is_heap_page(const char* page, BlockNumber block) {
  const auto& header = *reinterpret_cast<const PageHeaderData*>(page);
  if (header.pd_special != BLCKSZ) return false;
  bool names_itself = false;
  for (OffsetNumber offset = 0; const ItemIdData& item : items_of(header)) {
    ++offset;
    if (item.lp_flags != LP_NORMAL) continue;
    if (item.lp_len < SizeofHeapTupleHeader || item.lp_off + item.lp_len > BLCKSZ ||
        item.lp_off % MAXIMUM_ALIGNOF != 0)
      return false;
    const auto& tuple = *reinterpret_cast<const HeapTupleHeaderData*>(page + item.lp_off);
    const int nulls =
        (tuple.t_infomask & HEAP_HASNULL) != 0 ? tuple.t_infomask2 & HEAP_NATTS_MASK : 0;
    if (tuple.t_hoff != MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(nulls))) return false;
    names_itself |=
        ItemPointerGetBlockNumberNoCheck(&tuple.t_ctid) == block && tuple.t_ctid.ip_posid == offset;
  }
  return names_itself;
}

}  // namespace

void set_hint_bits(const PageKey& key, char* page, std::optional<uint32_t> horizon) {
  if (key.file.fork != Fork::kMain || !is_heap_page(page, key.block)) return;
  auto& header = *reinterpret_cast<PageHeaderData*>(page);
  const bool is_all_visible = (header.pd_flags & PD_ALL_VISIBLE) != 0;
  const TransactionId xmin =
      horizon.value_or(MyProc != nullptr ? MyProc->xmin : InvalidTransactionId);
  EndedTransactions inserters(xmin);
  EndedTransactions deleters(xmin);
  bool are_all_live = true;
  for (const ItemIdData& item : items_of(header)) {
    if (item.lp_flags != LP_NORMAL) continue;
    auto& tuple = *reinterpret_cast<HeapTupleHeaderData*>(page + item.lp_off);
    const HeapTupleFields& xids = tuple.t_choice.t_heap;
    uint16_t& mask = tuple.t_infomask;
    if ((mask & (HEAP_XMIN_COMMITTED | HEAP_XMIN_INVALID | HEAP_MOVED)) == 0) {
      mask |= is_all_visible ? HEAP_XMIN_COMMITTED
                             : inserters.hint(xids.t_xmin, HEAP_XMIN_COMMITTED, HEAP_XMIN_INVALID);
    }
    // As in Postgres, a deleter counts only once the row is known to have been there.
    if ((mask & (HEAP_XMAX_COMMITTED | HEAP_XMAX_INVALID | HEAP_XMAX_IS_MULTI)) == 0 &&
        (mask & HEAP_XMIN_COMMITTED) != 0 && !HEAP_XMAX_IS_LOCKED_ONLY(mask))
      mask |= deleters.hint(xids.t_xmax, HEAP_XMAX_COMMITTED, HEAP_XMAX_INVALID);
    are_all_live &= (mask & HEAP_XMIN_COMMITTED) != 0 &&
                    ((mask & HEAP_XMAX_INVALID) != 0 || HEAP_XMAX_IS_LOCKED_ONLY(mask));
  }
  // The redo of a pruning leaves this set, and a reader would dirty the page just to clear it.
  if (are_all_live) header.pd_prune_xid = InvalidTransactionId;
}

}  // namespace varve::smgr
