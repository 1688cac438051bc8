// What the sidecar and a redo worker say to each other, over the worker's standard input.
//
// The worker sends a Reply with no body when it is ready. Then, for each Request, it sends a Reply
// followed by one page for each job. A Reply with an error is followed by that text instead, and is
// the worker's last.
#pragma once

#include <cstdint>

#include "common/page.h"

namespace varve::redo_protocol {

inline constexpr uint32_t kVersion = 1;
inline constexpr size_t kRecordAlignment = 8;

// Followed by `size_bytes` of jobs.
struct Request {
  uint64_t size_bytes;
};

// Followed by a page if `has_base`, then by the records.
struct Job {
  // No database is named: a copied one shares its source's records.
  uint32_t relation_number;
  Fork fork;
  uint32_t block;
  uint32_t has_base;
  uint64_t record_count;
};

// Followed by the WAL record, padded to kRecordAlignment.
struct Record {
  uint64_t end_lsn;
  uint32_t size_bytes;
  uint32_t hints_logged;  // The writer had data checksums or wal_log_hints on.
};

struct Reply {
  uint32_t version;
  uint32_t error_bytes;
};

}  // namespace varve::redo_protocol
