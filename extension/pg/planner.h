// The planner's and the executor's calls that differ between versions.
#pragma once

#include "extension/pg/postgres.h"

extern "C" {
#include <executor/executor.h>
#include <optimizer/pathnode.h>
}

namespace varve::pg {

inline Path* foreign_scan_path(PlannerInfo* root, RelOptInfo* relation, double rows, Cost startup,
                               Cost total, Relids outer) {
#if PG_VERSION_NUM >= 180000
  return &create_foreignscan_path(root, relation, nullptr, rows, 0, startup, total, NIL, outer,
                                  nullptr, NIL, NIL)
              ->path;
#elif PG_VERSION_NUM >= 170000
  return &create_foreignscan_path(root, relation, nullptr, rows, startup, total, NIL, outer,
                                  nullptr, NIL, NIL)
              ->path;
#else
  return &create_foreignscan_path(root, relation, nullptr, rows, startup, total, NIL, outer,
                                  nullptr, NIL)
              ->path;
#endif
}

inline void run_to_end(QueryDesc* query) {
#if PG_VERSION_NUM >= 180000
  ExecutorRun(query, ForwardScanDirection, 0);
#else
  ExecutorRun(query, ForwardScanDirection, 0, true);
#endif
}

}  // namespace varve::pg
