#pragma once

#include "extension/pg/postgres.h"

extern "C" {
#include <access/heapam_xlog.h>
}

namespace varve::pg {

// Removes from a record what its redo would do beyond its pages.
inline void keep_to_pages([[maybe_unused]] XLogReaderState* reader) {
#if PG_VERSION_NUM >= 180000
  if (XLogRecGetRmid(reader) == RM_HEAP_ID &&
      (XLogRecGetInfo(reader) & XLOG_HEAP_OPMASK) == XLOG_HEAP_INPLACE) {
    reinterpret_cast<xl_heap_inplace*>(XLogRecGetData(reader))->nmsgs = 0;
  }
#endif
}

}  // namespace varve::pg
