// The foreign-data wrapper behind varve.mount(). A table's options are an LSN and an oid, and its
// columns go by their names. Anyone may make one, since access is checked at each scan.
#include "extension/past/pushdown.h"
#include "extension/past/scan.h"
#include "extension/pg/guard.h"

extern "C" {
#include <commands/defrem.h>
#include <foreign/fdwapi.h>
#include <foreign/foreign.h>
#include <nodes/makefuncs.h>
#include <optimizer/cost.h>
#include <optimizer/optimizer.h>
#include <optimizer/paths.h>
#include <optimizer/planmain.h>
#include <optimizer/restrictinfo.h>
#include <utils/fmgroids.h>
#include <utils/fmgrprotos.h>
#include <utils/lsyscache.h>
#include <utils/pg_lsn.h>
#include <utils/rel.h>
}

namespace varve::past {
namespace {

using client::PastColumn;
using client::PastTable;

// In the planner's units, of which a row's handling is 0.01.
constexpr Cost kCallCost = 150;
constexpr Cost kTransferCost = 0.1;
constexpr double kRowsForAKey = 10;

const char* option_of(Oid table, std::string_view name) {
  const List* options = GetForeignTable(table)->options;
  for (int i = 0; i < list_length(options); ++i) {
    if (name == list_nth_node(DefElem, options, i)->defname)
      return defGetString(list_nth_node(DefElem, options, i));
  }
  ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
          errmsg("varve: this table was not made by varve.mount()"));
}

// The past does not change. The result lasts until the next call.
const PastTable& mounted_table(Oid foreign) {
  static auto* const known = new std::map<std::pair<Lsn, Oid>, PastTable>;
  const auto key = pg::call([&] {
    const auto read = [&](PGFunction input, const char* name) {
      return DirectFunctionCall1(input, CStringGetDatum(option_of(foreign, name)));
    };
    return std::array<uint64_t, 2>{DatumGetLSN(read(pg_lsn_in, "lsn")),
                                   DatumGetObjectId(read(oidin, "oid"))};
  });
  const std::pair place(Lsn{key[0]}, static_cast<Oid>(key[1]));
  if (known->contains(place)) return known->at(place);
  if (known->size() == 1000) known->clear();
  return (*known)[place] = describe(place.first, {.oid = place.second});
}

const PastColumn* column_named(const PastTable& table, std::string_view name) {
  const auto found = std::ranges::find(table.columns, name, &PastColumn::name);
  if (found != table.columns.end()) return &*found;
  throw Error(Code::kNotFound, "table {} had no column {} then", table.name, name);
}

struct IndexUse {
  bool is_indexed = false;
  bool finds_one = false;
  bool finds_few = false;
};

// The rest of these frames own nothing, so they may ereport.

IndexUse index_use(PlannerInfo* root, const RelOptInfo* relation, Oid foreign,
                   const List* clauses) {
  IndexUse use;
  const List* conditions = plan_pushdown(root, relation, clauses).conditions;
  for (int i = 0; i < list_length(conditions); ++i) {
    const List* parts = list_nth_node(List, conditions, i);
    const char* name =
        get_attname(foreign, static_cast<AttrNumber>(list_nth_oid(parts, kColumn)), false);
    const PastColumn* column =
        pg::guard([&] { return column_named(mounted_table(foreign), name); });
    const bool is_key = column->is_indexed && list_nth_oid(parts, kIsAny) == 0 &&
                        get_oprrest(list_nth_oid(parts, kOperator)) == F_EQSEL;
    use = {use.is_indexed || column->is_indexed, use.finds_one || (is_key && column->is_unique),
           use.finds_few || is_key};
  }
  return use;
}

void estimate_size(PlannerInfo* root, RelOptInfo* relation, Oid foreign) {
  relation->tuples = std::max(pg::guard([&] { return mounted_table(foreign).rows; }), 1.0);
  set_baserel_size_estimates(root, relation);
  if (index_use(root, relation, foreign, relation->baserestrictinfo).finds_one) relation->rows = 1;
}

bool is_column_number(PlannerInfo*, RelOptInfo* relation, EquivalenceClass*,
                      EquivalenceMember* member, void* number) {
  Expr* node = member->em_expr;
  if (IsA(node, RelabelType)) node = castNode(RelabelType, node)->arg;
  return IsA(node, Var) && static_cast<Index>(castNode(Var, node)->varno) == relation->relid &&
         castNode(Var, node)->varattno == *static_cast<int*>(number);
}

void add_paths(PlannerInfo* root, RelOptInfo* relation, Oid foreign) {
  const bool is_indexed = index_use(root, relation, foreign, relation->baserestrictinfo).is_indexed;
  const Cost total = kCallCost + relation->rows * kTransferCost +
                     (is_indexed ? 0 : relation->tuples * cpu_tuple_cost);
  add_path(relation, pg::foreign_scan_path(root, relation, relation->rows, kCallCost, total,
                                           relation->lateral_relids));

  // For a join: a lookup for each row of the other side.
  List* joins = list_copy(relation->joininfo);
  for (int number = 1; relation->has_eclass_joins && number <= relation->max_attr; ++number) {
    joins = list_concat(
        joins, generate_implied_equalities_for_column(root, relation, is_column_number, &number,
                                                      relation->lateral_referencers));
  }
  for (int i = 0; i < list_length(joins); ++i) {
    RestrictInfo* join = list_nth_node(RestrictInfo, joins, i);
    if (!join_clause_is_movable_to(join, relation)) continue;
    const IndexUse use = index_use(root, relation, foreign, lappend(NIL, join));
    Relids outer = bms_del_member(bms_union(join->clause_relids, relation->lateral_relids),
                                  static_cast<int>(relation->relid));
    if (!use.finds_few || bms_is_empty(outer)) continue;
    const double rows = std::min(use.finds_one ? 1 : kRowsForAKey, relation->rows);
    add_path(relation, pg::foreign_scan_path(root, relation, rows, kCallCost,
                                             kCallCost + rows * kTransferCost, outer));
  }
}

ForeignScan* make_plan(PlannerInfo* root, RelOptInfo* relation, Oid, ForeignPath*, List* targets,
                       List* clauses, Plan* outer) {
  const Pushdown pushdown = plan_pushdown(root, relation, clauses);
  return make_foreignscan(
      targets, extract_actual_clauses(clauses, false), relation->relid, pushdown.values,
      lappend(lappend(NIL, pushdown.columns), pushdown.conditions), NIL, NIL, outer);
}

struct MountedScan {
  Scan* scan;
  List* values;
  bool has_started;
  MemoryContextCallback at_end;
};

const List* plan_part(const ForeignScanState* node, int place) {
  return static_cast<List*>(list_nth(castNode(ForeignScan, node->ss.ps.plan)->fdw_private, place));
}

void begin_scan(ForeignScanState* node, int flags) {
  if ((flags & EXEC_FLAG_EXPLAIN_ONLY) != 0) return;
  auto* state = static_cast<MountedScan*>(node->fdw_state = palloc0(sizeof(MountedScan)));
  state->values =
      ExecInitExprList(castNode(ForeignScan, node->ss.ps.plan)->fdw_exprs, &node->ss.ps);
  Relation foreign = node->ss.ss_currentRelation;
  state->scan = pg::guard([&] {
    const PastTable& table = mounted_table(foreign->rd_id);
    return new Scan(table, table.oid, foreign->rd_att, plan_part(node, 0),
                    [](const PastTable& then, const FormData_pg_attribute& column) {
                      return column_named(then, NameStr(column.attname));
                    });
  });
  // An error ends no scan.
  state->at_end = {[](void* scan) { delete static_cast<Scan*>(scan); }, state->scan};
  MemoryContextRegisterResetCallback(CurrentMemoryContext, &state->at_end);
}

TupleTableSlot* next_row(ForeignScanState* node) {
  auto* state = static_cast<MountedScan*>(node->fdw_state);
  if (!std::exchange(state->has_started, true)) {
    const size_t count = list_length(state->values);
    auto* values = static_cast<NullableDatum*>(palloc0(count * sizeof(NullableDatum)));
    for (size_t i = 0; i < count; ++i) {
      values[i].value =
          ExecEvalExpr(static_cast<ExprState*>(list_nth(state->values, static_cast<int>(i))),
                       node->ss.ps.ps_ExprContext, &values[i].isnull);
    }
    pg::guard([&] { state->scan->start(plan_part(node, 1), {values, count}); });
  }
  TupleTableSlot* slot = ExecClearTuple(node->ss.ss_ScanTupleSlot);
  if (pg::guard([&] { return state->scan->next(slot->tts_values, slot->tts_isnull); }))
    ExecStoreVirtualTuple(slot);
  return slot;
}

}  // namespace
}  // namespace varve::past

#pragma GCC visibility push(default)
extern "C" {

PG_FUNCTION_INFO_V1(varve_past_handler);
Datum varve_past_handler(FunctionCallInfo) {
  FdwRoutine* routine = makeNode(FdwRoutine);
  routine->GetForeignRelSize = varve::past::estimate_size;
  routine->GetForeignPaths = varve::past::add_paths;
  routine->GetForeignPlan = varve::past::make_plan;
  routine->BeginForeignScan = varve::past::begin_scan;
  routine->IterateForeignScan = varve::past::next_row;
  routine->ReScanForeignScan = [](ForeignScanState* node) {
    static_cast<varve::past::MountedScan*>(node->fdw_state)->has_started = false;
  };
  routine->EndForeignScan = [](ForeignScanState*) {};
  return PointerGetDatum(routine);
}
}
#pragma GCC visibility pop
