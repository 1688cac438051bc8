#include "sidecar/wal/contents.h"

#include <algorithm>
#include "common/bytes.h"
#include "common/point.h"

namespace varve::wal {
namespace {

// Kinds of record. The heap and transaction managers keep a flag in the top bit.
constexpr uint8_t kOperationMask = 0x70;
enum HeapOperation : uint8_t {
  kHeapInsert = 0x00,
  kHeapDelete = 0x10,
  kHeapUpdate = 0x20,
  kHeapHotUpdate = 0x40,
  kHeapLock = 0x60,
  kHeapInPlace = 0x70,
};
enum Heap2Operation : uint8_t { kHeap2MultiInsert = 0x50, kHeap2LockUpdated = 0x60 };
enum TransactionOperation : uint8_t {
  kCommit = 0x00,
  kAbort = 0x20,
  kCommitPrepared = 0x30,
  kAbortPrepared = 0x40,
};
enum StorageOperation : uint8_t { kStorageCreate = 0x10, kStorageTruncate = 0x20 };
enum DatabaseOperation : uint8_t { kDatabaseFileCopy = 0x00, kDatabaseDrop = 0x20 };
constexpr uint8_t kTablespaceDrop = 0x10;
constexpr uint8_t kRunningTransactions = 0x10;
enum XlogOperation : uint8_t {
  kShutdownCheckpoint = 0x00,
  kOnlineCheckpoint = 0x10,
  kParameterChange = 0x60,
  kRestorePoint = 0x70,
  kEndOfRecovery = 0x90,
};

// The optional parts of a transaction's end.
constexpr uint8_t kHasParts = 0x80;
constexpr uint32_t kHasDatabase = 1 << 0;
constexpr uint32_t kHasSubtransactions = 1 << 1;
constexpr uint32_t kHasDroppedRelations = 1 << 2;
constexpr uint32_t kHasInvalidations = 1 << 3;
constexpr uint32_t kHasPreparedXid = 1 << 4;
constexpr uint32_t kHasDroppedStatistics = 1 << 8;
constexpr uint32_t kForcedToDisk = 1U << 31;

constexpr uint8_t kDeleteRetracts = 1 << 3;
constexpr uint8_t kDeleteMovesOut = 1 << 4;
constexpr uint8_t kKeysUpdated = 1 << 4;  // Among the old row's info bits.

// Postgres counts from 2000.
// A compute's clock may say anything. Within these bounds, no sum or difference overflows.
int64_t read_time(ByteReader& reader) {
  constexpr int64_t kMostUs = std::chrono::microseconds(std::chrono::years(7000)).count();
  return std::clamp(reader.read<int64_t>(), -kPostgresEpochUs, kMostUs) + kPostgresEpochUs;
}

ByteReader main_data(const DecodedRecord& record) {
  return {record.main_data, "a WAL record's main data"};
}

bool is(const DecodedRecord& record, Manager manager, uint8_t operation) {
  return record.manager == manager && record.info == operation;
}

template <Packed T>
std::vector<T> read_counted(ByteReader& reader) {
  std::vector<T> items;
  for (auto left = reader.read<uint32_t>(); left > 0; --left) items.push_back(reader.read<T>());
  return items;
}

// Where the flags lie in the main data of a heap record that can clear the map.
std::optional<size_t> heap_flags_offset(const DecodedRecord& record) {
  const uint8_t operation = record.info & kOperationMask;
  if (record.manager == Manager::kHeap) {
    if (operation == kHeapInsert) return 2;
    if (operation == kHeapDelete || operation == kHeapUpdate || operation == kHeapHotUpdate ||
        operation == kHeapLock) {
      return 7;
    }
  } else if (record.manager == Manager::kHeap2) {
    if (operation == kHeap2MultiInsert) return 0;
    if (operation == kHeap2LockUpdated) return 7;
  }
  return std::nullopt;
}

}  // namespace

absl::InlinedVector<PageKey, 2> pages_no_longer_all_visible(const DecodedRecord& record) {
  const auto offset = heap_flags_offset(record);
  const BlockReference* first = record.find_block(0);
  if (!offset || first == nullptr) return {};
  const auto flags = read_at<uint8_t>(record.main_data, *offset, "a heap record");
  const uint8_t operation = record.info & kOperationMask;
  const bool is_update =
      record.manager == Manager::kHeap && (operation == kHeapUpdate || operation == kHeapHotUpdate);

  // An update's first flag is for the old page, which is block 1 if it is not the new one.
  absl::InlinedVector<PageKey, 2> pages;
  const BlockReference* old = is_update ? record.find_block(1) : nullptr;
  if ((flags & 1) != 0) pages.push_back(old != nullptr ? old->page : first->page);
  if (is_update && (flags & 2) != 0) pages.push_back(first->page);
  return pages;
}

std::optional<ForkId> created_fork(const DecodedRecord& record) {
  if (!is(record, Manager::kStorage, kStorageCreate)) return std::nullopt;
  return main_data(record).read<ForkId>();
}

std::optional<Truncation> truncation(const DecodedRecord& record) {
  if (!is(record, Manager::kStorage, kStorageTruncate)) return std::nullopt;
  ByteReader reader = main_data(record);
  const auto blocks = reader.read<uint32_t>();
  const auto relation = reader.read<RelationId>();
  const auto forks = reader.read<uint32_t>();
  return Truncation{relation, blocks, (forks & 1) != 0, (forks & 2) != 0};
}

std::optional<TransactionEnd> transaction_end(const DecodedRecord& record, uint32_t pg_major) {
  const uint8_t operation = record.info & kOperationMask;
  if (record.manager != Manager::kTransaction ||
      (operation != kCommit && operation != kAbort && operation != kCommitPrepared &&
       operation != kAbortPrepared)) {
    return std::nullopt;
  }
  TransactionEnd end{operation == kCommit || operation == kCommitPrepared, record.xid};
  ByteReader reader = main_data(record);
  end.time_us = read_time(reader);
  const uint32_t parts = (record.info & kHasParts) != 0 ? reader.read<uint32_t>() : 0;
  end.is_forced = (parts & kForcedToDisk) != 0;
  if ((parts & kHasDatabase) != 0) {
    end.database = reader.read<uint32_t>();
    reader.read<uint32_t>();  // Its tablespace.
  }
  if ((parts & kHasSubtransactions) != 0) end.subtransactions = read_counted<uint32_t>(reader);
  if ((parts & kHasDroppedRelations) != 0) end.dropped = read_counted<RelationId>(reader);
  if ((parts & kHasPreparedXid) != 0) {
    if ((parts & kHasDroppedStatistics) != 0) {
      reader.take(uint64_t{reader.read<uint32_t>()} * (pg_major >= 18 ? 16 : 12));
    }
    if ((parts & kHasInvalidations) != 0) reader.take(uint64_t{reader.read<uint32_t>()} * 16);
    end.xid = reader.read<uint32_t>();
  }
  return end;
}

std::optional<RestorePoint> restore_point(const DecodedRecord& record) {
  if (!is(record, Manager::kXlog, kRestorePoint)) return std::nullopt;
  ByteReader reader = main_data(record);
  const int64_t time_us = read_time(reader);
  return RestorePoint{time_us, std::string(reader.rest().substr(0, reader.rest().find('\0')))};
}

std::optional<RowChange> row_change(const DecodedRecord& record) {
  using Kind = RowChange::Kind;
  const BlockReference* first = record.find_block(0);
  const auto flags_offset = heap_flags_offset(record);
  if (first == nullptr || !flags_offset) return std::nullopt;
  const auto number_at = [&](size_t offset) {
    return read_at<uint16_t>(record.main_data, offset, "a heap record");
  };
  const auto [file, block] = first->page;
  const uint8_t operation = record.info & kOperationMask;
  if (record.manager == Manager::kHeap2) {
    if (operation != kHeap2MultiInsert) return std::nullopt;
    return RowChange{Kind::kInsert, file.relation, number_at(2)};
  }
  if (operation == kHeapLock) return std::nullopt;
  if (operation == kHeapInsert) {
    return RowChange{Kind::kInsert, file.relation, 1, {}, {block, number_at(0)}};
  }
  if (operation == kHeapDelete) {
    const auto flags = read_at<uint8_t>(record.main_data, *flags_offset, "a heap record");
    const Kind plain = (flags & kDeleteMovesOut) != 0 ? Kind::kMoveOut : Kind::kDelete;
    return RowChange{(flags & kDeleteRetracts) != 0 ? Kind::kRetract : plain,
                     file.relation,
                     1,
                     {block, number_at(4)}};
  }
  const BlockReference* old = record.find_block(1);
  return RowChange{Kind::kUpdate,
                   file.relation,
                   1,
                   {old != nullptr ? old->page.block : block, number_at(4)},
                   {block, number_at(12)},
                   (read_at<uint8_t>(record.main_data, 6, "a heap record") & kKeysUpdated) != 0};
}

std::optional<DatabaseCopy> database_copy(const DecodedRecord& record) {
  if (!is(record, Manager::kDatabase, kDatabaseFileCopy)) return std::nullopt;
  ByteReader reader = main_data(record);
  DatabaseCopy copy;
  for (DatabaseId* database : {&copy.target, &copy.source}) {
    database->oid = reader.read<uint32_t>();
    database->tablespace = reader.read<uint32_t>();
  }
  return copy;
}

std::vector<DatabaseId> dropped_databases(const DecodedRecord& record) {
  if (!is(record, Manager::kDatabase, kDatabaseDrop)) return {};
  ByteReader reader = main_data(record);
  const auto oid = reader.read<uint32_t>();
  std::vector<DatabaseId> dropped;
  for (const uint32_t tablespace : read_counted<uint32_t>(reader)) {
    dropped.push_back({tablespace, oid});
  }
  return dropped;
}

bool removes_folder(const DecodedRecord& record) {
  return is(record, Manager::kDatabase, kDatabaseDrop) ||
         is(record, Manager::kTablespace, kTablespaceDrop);
}

std::optional<std::pair<RelationId, RowId>> overwritten_shared_row(const DecodedRecord& record) {
  const BlockReference* block = record.find_block(0);
  if (!is(record, Manager::kHeap, kHeapInPlace) || block == nullptr ||
      block->page.file.relation.database.oid != 0)
    return std::nullopt;
  return std::pair(
      block->page.file.relation,
      RowId{block->page.block, read_at<uint16_t>(record.main_data, 0, "a heap record")});
}

bool lists_all_transactions(const DecodedRecord& record) {
  constexpr size_t kOverflowOffset = 8;
  if (record.manager == Manager::kXlog) return record.info == kShutdownCheckpoint;
  return record.manager == Manager::kStandby && record.info == kRunningTransactions &&
         read_at<uint8_t>(record.main_data, kOverflowOffset, "a WAL record") == 0;
}

std::optional<Parameters> changed_parameters(const DecodedRecord& record) {
  if (!is(record, Manager::kXlog, kParameterChange)) return std::nullopt;
  ByteReader reader = main_data(record);
  return Parameters{reader.read<Limits>(), reader.read<uint32_t>(), reader.read<uint8_t>(),
                    reader.read<uint8_t>()};
}

std::optional<Checkpoint> checkpoint(const Record& record, const DecodedRecord& decoded) {
  if (!ends_a_server(decoded) && !is(decoded, Manager::kXlog, kOnlineCheckpoint))
    return std::nullopt;
  return Checkpoint{record.start, record.end, main_data(decoded).read<Checkpoint::Contents>()};
}

std::optional<size_t> timelines_offset(const DecodedRecord& record) {
  const bool names_them = ends_a_server(record) || is(record, Manager::kXlog, kOnlineCheckpoint) ||
                          is(record, Manager::kXlog, kEndOfRecovery);
  // After the redo position, or the time.
  return names_them ? std::optional(sizeof(uint64_t)) : std::nullopt;
}

bool ends_a_server(const DecodedRecord& record) {
  return is(record, Manager::kXlog, kShutdownCheckpoint);
}

}  // namespace varve::wal
