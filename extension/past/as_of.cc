#include "extension/past/as_of.h"

#include "extension/client/session.h"
#include "extension/past/points.h"
#include "extension/past/pushdown.h"
#include "extension/past/scan.h"
#include "extension/pg/guard.h"

extern "C" {
#include <catalog/pg_class.h>
#include <catalog/pg_type.h>
#include <funcapi.h>
#include <nodes/makefuncs.h>
#include <optimizer/paths.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/pg_lsn.h>
#include <utils/timestamp.h>
#include <utils/tuplestore.h>
}

namespace varve::past {
namespace {

// The planner adds all but the first two: a Plan as text, and then the conditions' values.
enum Argument { kTable, kPoint, kPlan, kFirstValue };
enum PlanPart { kColumns, kConditions, kLimit };

set_rel_pathlist_hook_type next_pathlist = nullptr;

// These two frames own nothing, so they may ereport.

FuncExpr* call_of_as_of(const RangeTblEntry* entry) {
  if (entry->rtekind != RTE_FUNCTION || entry->funcordinality || list_length(entry->functions) != 1)
    return nullptr;
  Node* node = linitial_node(RangeTblFunction, entry->functions)->funcexpr;
  if (!IsA(node, FuncExpr) || list_length(castNode(FuncExpr, node)->args) != kPlan) return nullptr;
  FuncExpr* call = castNode(FuncExpr, node);
  if (std::string_view(get_func_name(call->funcid)) != "as_of") return nullptr;
  return std::string_view(get_namespace_name(get_func_namespace(call->funcid))) == "varve"
             ? call
             : nullptr;
}

void on_pathlist(PlannerInfo* root, RelOptInfo* relation, Index index, RangeTblEntry* entry) {
  if (next_pathlist != nullptr) next_pathlist(root, relation, index, entry);
  FuncExpr* call = call_of_as_of(entry);
  if (call == nullptr) return;
  const Pushdown pushdown = plan_pushdown(root, relation, relation->baserestrictinfo);
  // Otherwise it is only an estimate.
  const auto is_fixed = [](const Node* node) { return node == nullptr || IsA(node, Const); };
  const bool is_cut_short =
      is_fixed(root->parse->limitCount) && is_fixed(root->parse->limitOffset) &&
      root->limit_tuples > 0 && root->limit_tuples < INT_MAX && root->parse->sortClause == NIL &&
      relation->baserestrictinfo == NIL && bms_membership(root->all_baserels) == BMS_SINGLETON;
  List* limit = is_cut_short ? lappend_int(NIL, static_cast<int>(root->limit_tuples)) : NIL;
  const char* plan =
      nodeToString(lappend(lappend(lappend(NIL, pushdown.columns), pushdown.conditions), limit));
  call->args = list_concat(lappend(call->args, makeConst(TEXTOID, -1, InvalidOid, -1,
                                                         CStringGetTextDatum(plan), false, false)),
                           pushdown.values);
}

Point point_in(FunctionCallInfo fcinfo, int place) {
  if (PG_ARGISNULL(place)) throw Error(Code::kInvalid, "the point is null");
  const Oid type = get_fn_expr_argtype(fcinfo->flinfo, place);
  if (type == PG_LSNOID) return Lsn{PG_GETARG_LSN(place)};
  if (type != TIMESTAMPTZOID)
    return read_point(pg::call([&] { return TextDatumGetCString(PG_GETARG_DATUM(place)); }));
  if (TIMESTAMP_NOT_FINITE(PG_GETARG_TIMESTAMPTZ(place)))
    throw Error(Code::kInvalid, "the point is infinite");
  return time_from_us(PG_GETARG_TIMESTAMPTZ(place) + kPostgresEpochUs);
}

client::PastTable table_in(FunctionCallInfo fcinfo) {
  const Oid oid =
      pg::call([&] { return get_typ_typrelid(get_fn_expr_argtype(fcinfo->flinfo, kTable)); });
  const char kind = pg::call([&] { return get_rel_relkind(oid); });
  if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_MATVIEW) {
    throw Error(Code::kInvalid, "the first argument must be of a table's type")
        .with_hint("Write NULL::orders.");
  }
  client::PastTable table{
      .oid = oid,
      .schema = pg::call([&] { return get_namespace_name(get_rel_namespace(oid)); }),
      .name = pg::call([&] { return get_rel_name(oid); })};
  if (pg::call([&] { return get_rel_persistence(oid); }) == RELPERSISTENCE_PERMANENT) return table;
  throw Error(Code::kRefused, "\"{}\" is unlogged or temporary, and has no history", table.name);
}

ReturnSetInfo* begin_rows(FunctionCallInfo fcinfo) {
  pg::call([&] { InitMaterializedSRF(fcinfo, 0); });
  return reinterpret_cast<ReturnSetInfo*>(fcinfo->resultinfo);
}

void as_of(FunctionCallInfo fcinfo) {
  const client::PastTable today = table_in(fcinfo);
  const List* plan = pg::call([&] {
    if (PG_NARGS() > kPlan)
      return static_cast<List*>(stringToNode(TextDatumGetCString(PG_GETARG_DATUM(kPlan))));
    return lappend(lappend(lappend(NIL, lappend_int(NIL, 0)), NIL), NIL);
  });
  const auto part = [&](PlanPart which) { return static_cast<const List*>(list_nth(plan, which)); };
  const Point point = point_in(fcinfo, kPoint);
  send_all_wal();
  const ReturnSetInfo* result = begin_rows(fcinfo);
  TupleDesc shape = result->setDesc;
  Scan scan(describe(point, today), today.oid, shape, part(kColumns), column_then);
  scan.start(part(kConditions),
             {fcinfo->args + kFirstValue, static_cast<size_t>(list_length(part(kConditions)))});

  std::vector<Datum> values(shape->natts);
  const auto nulls = std::make_unique<bool[]>(shape->natts);
  MemoryContext for_row = pg::call([] {
    return AllocSetContextCreateInternal(CurrentMemoryContext, "as_of", ALLOCSET_DEFAULT_SIZES);
  });
  MemoryContext outer = MemoryContextSwitchTo(for_row);
  for (int64_t left = part(kLimit) == NIL ? INT64_MAX : linitial_int(part(kLimit));
       left > 0 && scan.next(values.data(), nulls.get()); --left) {
    pg::call([&] { tuplestore_putvalues(result->setResult, shape, values.data(), nulls.get()); });
    MemoryContextReset(for_row);
  }
  MemoryContextSwitchTo(outer);
  MemoryContextDelete(for_row);
}

// A table with no columns has one row too.
void past_columns(FunctionCallInfo fcinfo) {
  const Point point = point_in(fcinfo, 0);
  send_all_wal();
  const ReturnSetInfo* result = begin_rows(fcinfo);
  client::Wait wait(client::Wait::Kind::kRead);
  for (client::PastTable& table :
       client::describe_past(client::sidecar().target(), point, MyDatabaseId, {}, wait)) {
    if (table.columns.empty()) table.columns.emplace_back();
    for (const client::PastColumn& column : table.columns) {
      pg::call([&] {
        std::array<Datum, 9> values{LSNGetDatum(table.lsn.value),
                                    ObjectIdGetDatum(table.oid),
                                    CStringGetTextDatum(table.schema.c_str()),
                                    CStringGetTextDatum(table.name.c_str()),
                                    Int32GetDatum(column.number),
                                    CStringGetTextDatum(column.name.c_str()),
                                    ObjectIdGetDatum(column.type),
                                    Int32GetDatum(column.type_modifier),
                                    ObjectIdGetDatum(column.collation)};
        std::array<bool, 9> nulls{};
        tuplestore_putvalues(result->setResult, result->setDesc, values.data(), nulls.data());
      });
    }
  }
}

}  // namespace

void push_down_into_as_of() { next_pathlist = std::exchange(set_rel_pathlist_hook, on_pathlist); }

}  // namespace varve::past

#pragma GCC visibility push(default)
extern "C" {

PG_FUNCTION_INFO_V1(varve_as_of);
Datum varve_as_of(PG_FUNCTION_ARGS) {
  varve::pg::guard([&] { varve::past::as_of(fcinfo); });
  return 0;
}

PG_FUNCTION_INFO_V1(varve_past_columns);
Datum varve_past_columns(PG_FUNCTION_ARGS) {
  varve::pg::guard([&] { varve::past::past_columns(fcinfo); });
  return 0;
}
}
#pragma GCC visibility pop
