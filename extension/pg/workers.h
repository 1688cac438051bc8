#pragma once

#include "extension/pg/postgres.h"

extern "C" {
#include <postmaster/bgworker_internals.h>
}

namespace varve::pg {

// Of the background worker that was registered last; empty if there is none.
inline const char* newest_worker_name() {
#if PG_VERSION_NUM >= 180000
  const bool none = dlist_is_empty(&BackgroundWorkerList);
#else
  const bool none = slist_is_empty(&BackgroundWorkerList);
#endif
  const char* node = reinterpret_cast<char*>(BackgroundWorkerList.head.next);
  return none ? ""
              : reinterpret_cast<const RegisteredBgWorker*>(node -
                                                            offsetof(RegisteredBgWorker, rw_lnode))
                    ->rw_worker.bgw_name;
}

}  // namespace varve::pg
