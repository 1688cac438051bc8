// Recovery rebuilds all that is not a page: the commit log, multixacts, prepared transactions,
// counters and directories. The sidecar has the pages already, so their records are skipped.
#pragma once

#include "common/lsn.h"

namespace varve::start {

struct SkippedRedo {
  // Records that end after this get stock redo.
  Lsn until;
  // These may be null, and run in the startup process: the first after the record that ends there,
  // and the second after the last, if there was any.
  void (*after_skipped)() = nullptr;
  void (*after_all)() = nullptr;
};

// In the postmaster, at each initialisation of shared memory.
void skip_page_redo(const SkippedRedo& how);
void use_stock_redo();

}  // namespace varve::start
