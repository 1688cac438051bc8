// What particular records say, beyond the blocks that they name. Each function returns nothing for
// a record of another kind.
#pragma once

#include <optional>
#include <vector>

#include "sidecar/wal/control_file.h"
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
  bool committed = false;
  uint32_t xid = 0;
  uint32_t database = 0;  // Only if it changed catalogs.
  int64_t time_us = 0;    // Since 1970.
  std::vector<uint32_t> subtransactions;
  std::vector<RelationId> dropped;
  // It has changed files in a way that no rollback undoes, so Postgres forced it to disk.
  bool is_forced = false;
};
std::optional<TransactionEnd> transaction_end(const DecodedRecord& record, uint32_t pg_major);

struct RestorePoint {
  int64_t time_us = 0;
  std::string name;
};
std::optional<RestorePoint> restore_point(const DecodedRecord& record);

struct RowId {
  uint32_t block = 0;
  uint16_t offset = 0;
  auto operator<=>(const RowId&) const = default;
};

// Enough for a bit at each offset that a row can have.
inline constexpr size_t kRowBitmapBytes = 37;

struct RowChange {
  enum class Kind {
    kInsert,
    kUpdate,
    kDelete,
    kMoveOut,  // An update to another partition, where an insert follows.
    kRetract,  // Takes back the insert of an upsert that met a rival.
  };

  Kind kind = Kind::kInsert;
  RelationId relation;
  uint32_t rows = 1;
  RowId before;
  RowId after;  // Not set for an insert of several rows.
  // An update of a unique index's columns, or of a row that had been locked as if for one.
  bool may_change_key = false;
};
std::optional<RowChange> row_change(const DecodedRecord& record);

struct DatabaseCopy {
  DatabaseId source;
  DatabaseId target;
};
std::optional<DatabaseCopy> database_copy(const DecodedRecord& record);
std::vector<DatabaseId> dropped_databases(const DecodedRecord& record);
// The removal of a database's or a tablespace's folder.
bool removes_folder(const DecodedRecord& record);
// The row of a shared catalog that this record overwrites in place.
std::optional<std::pair<RelationId, RowId>> overwritten_shared_row(const DecodedRecord& record);

// Whether a hot standby learns from it of every running transaction, with its subtransactions.
bool lists_all_transactions(const DecodedRecord& record);

std::optional<Parameters> changed_parameters(const DecodedRecord& record);
std::optional<Checkpoint> checkpoint(const Record& record, const DecodedRecord& decoded);
// Where the main data names Postgres timelines: the offset of two of them, the new and the old.
std::optional<size_t> timelines_offset(const DecodedRecord& record);

// The checkpoint at a shutdown or after a crash. What was running then logs no end of its own.
bool ends_a_server(const DecodedRecord& record);

}  // namespace varve::wal
