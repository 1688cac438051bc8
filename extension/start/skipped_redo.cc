#include "extension/start/skipped_redo.h"

#include "extension/pg/postgres.h"

extern "C" {
#include <catalog/storage_xlog.h>
#include <commands/tablespace.h>
}

namespace varve::start {
namespace {

std::array<void (*)(XLogReaderState*), RM_MAX_ID + 1> stock_redo{};
SkippedRedo skipping;

bool is(XLogReaderState* record, RmgrId manager, uint8_t operation) {
  return XLogRecGetRmid(record) == manager &&
         (XLogRecGetInfo(record) & ~XLR_INFO_MASK) == operation;
}

bool changes_only_remote_pages(XLogReaderState* record) {
  for (int id = 0; id <= XLogRecMaxBlockId(record); ++id) {
    const DecodedBkpBlock& block = *XLogRecGetBlock(record, id);
    if (block.in_use && block.forknum == INIT_FORKNUM) return false;
  }
  return XLogRecHasAnyBlockRefs(record) || is(record, RM_SMGR_ID, XLOG_SMGR_TRUNCATE);
}

void redo_or_skip(XLogReaderState* record) {
  if (Lsn{record->EndRecPtr} <= skipping.until && changes_only_remote_pages(record)) {
    record->record->header.xl_info &= ~XLR_CHECK_CONSISTENCY;
    return;
  }
  // With its original path, this directory would share files with the one that wrote the record.
  if (is(record, RM_TBLSPC_ID, XLOG_TBLSPC_CREATE)) {
    reinterpret_cast<xl_tblspc_create_rec*>(XLogRecGetData(record))->ts_path[0] = '\0';
  }
  stock_redo[XLogRecGetRmid(record)](record);
}

void redo(XLogReaderState* record) {
  redo_or_skip(record);
  if (Lsn{record->EndRecPtr} == skipping.until && skipping.after_skipped != nullptr)
    skipping.after_skipped();
}

}  // namespace

void skip_page_redo(const SkippedRedo& how) {
  skipping = how;
  for (size_t manager = 0; manager < stock_redo.size(); ++manager) {
    auto& entry = RmgrTable[manager].rm_redo;
    if (entry != nullptr && entry != redo) stock_redo[manager] = std::exchange(entry, redo);
  }
  RmgrTable[RM_XLOG_ID].rm_cleanup = how.after_all;  // It has none of its own.
}

void use_stock_redo() {
  for (size_t manager = 0; manager < stock_redo.size(); ++manager) {
    if (RmgrTable[manager].rm_redo == redo) RmgrTable[manager].rm_redo = stock_redo[manager];
  }
  RmgrTable[RM_XLOG_ID].rm_cleanup = nullptr;
}

}  // namespace varve::start
