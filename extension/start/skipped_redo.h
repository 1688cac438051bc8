// Recovery rebuilds all that is not a page: the commit log, multixacts, prepared transactions,
// counters and directories. The sidecar has the pages already, so their records are skipped.
#pragma once

namespace varve::start {

// `after_redo` runs in the startup process after the last record, if there was any to replay.
void skip_page_redo(void (*after_redo)());

}  // namespace varve::start
