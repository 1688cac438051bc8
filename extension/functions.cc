// The functions behind sql/varve--*.sql.
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/client/session.h"
#include "extension/moving/move.h"
#include "extension/past/points.h"
#include "extension/pg/buffers.h"
#include "extension/pg/guard.h"
#include "extension/smgr/counters.h"
#include "extension/wal/hook.h"
#include "extension/workers.h"

extern "C" {
#include <access/htup_details.h>
#include <access/relation.h>
#include <funcapi.h>
#include <utils/builtins.h>
#include <utils/pg_lsn.h>
#include <utils/rel.h>
}

namespace varve {
namespace {

using cache::page_cache;
using client::require_compute;
using client::require_sidecar;
using client::sidecar;
using client::Wait;
using Value = std::optional<Datum>;

Datum to_text(const std::string& value) {
  return pg::call([&] { return CStringGetTextDatum(value.c_str()); });
}

Datum to_bigint(uint64_t value) { return Int64GetDatum(static_cast<int64_t>(value)); }

template <size_t N>
Datum make_row(FunctionCallInfo call, const std::array<Value, N>& values) {
  std::array<Datum, N> datums{};
  std::array<bool, N> nulls{};
  for (size_t i = 0; i < N; ++i) {
    datums[i] = values[i].value_or(0);
    nulls[i] = !values[i];
  }
  return pg::call([&] {
    TupleDesc columns = nullptr;
    if (get_call_result_type(call, nullptr, &columns) != TYPEFUNC_COMPOSITE ||
        columns->natts != N) {
      elog(ERROR, "the varve extension's SQL does not match its library");
    }
    return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), datums.data(), nulls.data()));
  });
}

Datum status(FunctionCallInfo call) {
  if (client::is_plain()) {
    return make_row(call, std::array<Value, 6>{{{}, {}, {}, to_text("detached"), {}, {}}});
  }
  std::string connection = "connected";
  Value ingested;
  Value replica_head;
  try {
    Wait wait(Wait::Kind::kGlance);
    const client::Progress progress = sidecar().progress(wait);
    ingested = LSNGetDatum(progress.ingested.value);
    replica_head = LSNGetDatum(progress.head.value);
  } catch (const Error& error) {
    connection = error.code() == Code::kSuperseded ? "superseded" : "disconnected";
  }
  const client::Target& target = sidecar().target();
  const Value epoch =
      client::is_replica() ? Value() : to_bigint(static_cast<uint64_t>(target.epoch));
  const Value head = client::is_replica() ? replica_head : LSNGetDatum(wal::durable_head().value);
  return make_row(call, std::array<Value, 6>{to_text(target.ref.tenant), to_text(target.ref.branch),
                                             epoch, to_text(connection), head, ingested});
}

Datum stats(FunctionCallInfo call) {
  require_compute();
  using Counts = smgr::ReadCounters::Counts;
  const auto total = [](auto counter) { return smgr::read_counters.total(counter); };
  const cache::Census census = page_cache().census();
  return make_row(
      call,
      std::array<Value, 7>{
          to_bigint(total(&Counts::pages_fetched)), to_bigint(total(&Counts::cache_hits)),
          to_bigint(census.cached), to_bigint(census.held),
          Float8GetDatum(static_cast<double>(total(&Counts::waited_us)) / 1000),
          to_bigint(total(&Counts::readahead_used)), to_bigint(total(&Counts::readahead_wasted))});
}

void evict(bool wait) {
  require_sidecar();
  pg::evict_shared_buffers();
  const auto catch_up = wait ? cache::CatchUp::kAsBackend : cache::CatchUp::kNo;
  if (client::is_replica()) {
    cache::ReplayRelease().try_to_finish();
  } else if (!cache::may_release()) {
    return;
  } else if (cache::Release release; release.is_ready()) {
    release.finish(catch_up);
  } else {
    cache::release_settled_pages(catch_up);
  }
  page_cache().drop_released();
  page_cache().trim();
}

// The lock is kept until the transaction ends.
PageKey locate_page(Oid oid, int64_t block, bool must_exist_now) {
  Relation relation = pg::call([&] { return relation_open(oid, AccessShareLock); });
  const std::string name = RelationGetRelationName(relation);
  if (!RELKIND_HAS_STORAGE(relation->rd_rel->relkind) || !RelationIsPermanent(relation)) {
    throw Error(Code::kInvalid, "\"{}\" has no pages in the sidecar", name)
        .with_hint("Views and partitioned, unlogged or temporary tables have none.");
  }
  const BlockNumber blocks = must_exist_now
                                 ? pg::call([&] { return RelationGetNumberOfBlocks(relation); })
                                 : MaxBlockNumber;
  if (block < 0 || block >= blocks) {
    throw Error(Code::kOutOfRange, "\"{}\" has no block {}", name, block);
  }
  const ForkId file =
      pg::fork_id(pg::call([&] { return RelationGetSmgr(relation); }), MAIN_FORKNUM);
  relation_close(relation, NoLock);
  return {file, static_cast<uint32_t>(block)};
}

Datum get_page(Oid relation, int64_t block, std::optional<Lsn> at) {
  require_sidecar();
  const PageKey key = locate_page(relation, block, !at);
  // The insert position lies past a page header when the last record ends a page.
  const Lsn inserted{client::is_replica() ? 0 : GetXLogInsertRecPtr()};
  const Lsn end = client::is_replica() ? cache::read_lsn() : cache::flush_wal();
  // To the sidecar, 0 would mean the head.
  const Lsn lsn = !at || (*at > end && *at <= inserted) ? end : std::max(*at, Lsn{1});

  PGAlignedBlock page;
  char* const into = page.data;
  {
    Wait wait(Wait::Kind::kRead);
    sidecar().get_pages({{&key, 1}, {&into, 1}, lsn, false, !at}, wait);
  }
  PageSetChecksumInplace(page.data, key.block);
  return pg::call([&] { return PointerGetDatum(cstring_to_text_with_len(page.data, BLCKSZ)); });
}

Datum create_branch(const char* name, const char* at) {
  require_sidecar();
  const std::string tenant = sidecar().target().ref.tenant;
  const bool is_ref = std::string_view(name).starts_with(tenant + '/');
  const BranchRef ref{tenant, is_ref ? name + tenant.size() + 1 : name};
  const Point point = at != nullptr ? past::read_point(at) : HeadPoint{};
  past::send_all_wal();
  Wait wait(Wait::Kind::kRead);
  sidecar().create_branch(ref.branch, point, wait);
  return to_text(ref.text());
}

}  // namespace
}  // namespace varve

#pragma GCC visibility push(default)
extern "C" {

PG_FUNCTION_INFO_V1(varve_status);
Datum varve_status(PG_FUNCTION_ARGS) {
  return varve::pg::guard([&] { return varve::status(fcinfo); });
}

PG_FUNCTION_INFO_V1(varve_stats);
Datum varve_stats(PG_FUNCTION_ARGS) {
  return varve::pg::guard([&] { return varve::stats(fcinfo); });
}

PG_FUNCTION_INFO_V1(varve_evict);
Datum varve_evict(PG_FUNCTION_ARGS) {
  varve::pg::guard([&] { varve::evict(PG_GETARG_BOOL(0)); });
  PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(varve_attach);
Datum varve_attach(PG_FUNCTION_ARGS) {
  const char* tenant = PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
  varve::pg::guard([&] {
    varve::require_workers();
    varve::moving::attach(tenant, !PG_ARGISNULL(1) && PG_GETARG_BOOL(1));
  });
  PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(varve_detach);
Datum varve_detach(FunctionCallInfo) {
  varve::pg::guard(varve::moving::detach);
  PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(varve_create_branch);
Datum varve_create_branch(PG_FUNCTION_ARGS) {
  const char* name = PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
  const char* at = PG_ARGISNULL(1) ? nullptr : text_to_cstring(PG_GETARG_TEXT_PP(1));
  return varve::pg::guard([&] { return varve::create_branch(name, at); });
}

PG_FUNCTION_INFO_V1(varve_get_page);
Datum varve_get_page(PG_FUNCTION_ARGS) {
  if (PG_ARGISNULL(0) || PG_ARGISNULL(1)) PG_RETURN_NULL();
  const auto at = PG_ARGISNULL(2) ? std::nullopt : std::optional(varve::Lsn{PG_GETARG_LSN(2)});
  return varve::pg::guard(
      [&] { return varve::get_page(PG_GETARG_OID(0), PG_GETARG_INT64(1), at); });
}
}
#pragma GCC visibility pop
