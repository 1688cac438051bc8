// Postgres's headers, and the small differences between its versions.
//
// They define macros with common names (ERROR, Min, printf), so include this after any library's
// headers, and keep protobuf out of files that include it.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/bytes.h"
#include "common/lsn.h"
#include "common/page.h"

extern "C" {
// clang-format off
#include <postgres.h>
// clang-format on

#include <access/transam.h>
#include <access/xact.h>
#include <access/xlog.h>
#include <access/xlog_internal.h>
#include <access/xlogutils.h>
#include <catalog/pg_control.h>
#include <fmgr.h>
#include <miscadmin.h>
#include <storage/bufmgr.h>
#include <storage/ipc.h>
#include <storage/lwlock.h>
#include <storage/md.h>
#include <storage/proc.h>
#include <storage/shmem.h>
#include <storage/smgr.h>
#include <utils/guc.h>
#include <utils/memutils.h>
#include <utils/wait_event.h>
}

#if PG_MAJORVERSION_NUM < 15 || PG_MAJORVERSION_NUM > 18
#error "varve works with PostgreSQL 15 to 18"
#endif

static_assert(BLCKSZ == varve::kPageSize && XLOG_BLCKSZ == varve::kWalPageSize &&
                  RELSEG_SIZE == varve::kPagesPerSegment,
              "varve needs the default block and segment sizes");

namespace varve::pg {

#if PG_VERSION_NUM >= 160000
using Locator = RelFileLocator;
using BackendLocator = RelFileLocatorBackend;
inline const BackendLocator& locator_of(SMgrRelation relation) { return relation->smgr_rlocator; }
inline const Locator& locator_of(const BackendLocator& both) { return both.locator; }
inline Locator& locator_of(DecodedBkpBlock& block) { return block.rlocator; }
#else
using Locator = RelFileNode;
using BackendLocator = RelFileNodeBackend;
inline const BackendLocator& locator_of(SMgrRelation relation) { return relation->smgr_rnode; }
inline const Locator& locator_of(const BackendLocator& both) { return both.node; }
inline Locator& locator_of(DecodedBkpBlock& block) { return block.rnode; }
#endif

// PG_VERSION_NUM is that of the headers that we were built with.
inline uint32_t running_minor() {
  return std::strtoul(GetConfigOption("server_version_num", false, false), nullptr, 10) % 10000;
}

inline constexpr bool kHasIoMethod = PG_VERSION_NUM >= 180000;
// In a parallel bitmap scan, one process announces a page and another reads it.
inline constexpr bool kSharesPrefetches = PG_VERSION_NUM < 180000;

inline RelationId relation_id(const Locator& locator) { return std::bit_cast<RelationId>(locator); }
inline Locator to_locator(const RelationId& relation) { return std::bit_cast<Locator>(relation); }
inline bool is_temporary(const BackendLocator& both) { return both.backend != -1; }

inline ForkId fork_id(SMgrRelation relation, ForkNumber fork) {
  return {relation_id(locator_of(locator_of(relation))), static_cast<Fork>(fork)};
}

// The copy in shared memory, which the startup process goes by.
inline ControlFileData& shared_control_file() {
  bool found = false;
  return *static_cast<ControlFileData*>(
      ShmemInitStruct("Control File", sizeof(ControlFileData), &found));
}

// A virtual transaction's number within its process; 0 between transactions.
inline uint32_t local_transaction_id(const volatile PGPROC& process) {
#if PG_VERSION_NUM >= 170000
  return process.vxid.lxid;
#else
  return process.lxid;
#endif
}

// The commit log of earlier ones may have been removed.
inline TransactionId oldest_logged_xid() {
#if PG_VERSION_NUM >= 170000
  return TransamVariables->oldestClogXid;
#else
  return ShmemVariableCache->oldestClogXid;
#endif
}

// Older versions show every such wait as "Extension".
inline uint32_t new_wait_event([[maybe_unused]] const char* name) {
#if PG_VERSION_NUM >= 170000
  return WaitEventExtensionNew(name);
#else
  return PG_WAIT_EXTENSION;
#endif
}

}  // namespace varve::pg
