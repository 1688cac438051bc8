// What particular records say, beyond the blocks that they name. Each function returns nothing for
// a record of another kind.
#pragma once

#include <optional>
#include <vector>

#include "sidecar/wal/record.h"

namespace varve::wal {

// The heap pages whose bits in the visibility map this record clears.
absl::InlinedVector<PageKey, 2> pages_no_longer_all_visible(const DecodedRecord& record);

std::optional<ForkId> created_fork(const DecodedRecord& record);

struct Truncation {
  RelationId relation;
  uint32_t heap_blocks = 0;
  bool cuts_heap = false;
  bool cuts_map = false;
};
std::optional<Truncation> truncation(const DecodedRecord& record);

// A commit or an abort, of a prepared transaction too.
struct TransactionEnd {
  std::vector<RelationId> dropped;
};
std::optional<TransactionEnd> transaction_end(const DecodedRecord& record);

struct DatabaseCopy {
  DatabaseId source;
  DatabaseId target;
};
std::optional<DatabaseCopy> database_copy(const DecodedRecord& record);
std::vector<DatabaseId> dropped_databases(const DecodedRecord& record);

std::optional<bool> changed_wal_log_hints(const DecodedRecord& record);

}  // namespace varve::wal
