#include "extension/past/pushdown.h"

extern "C" {
#include <access/sysattr.h>
#include <access/transam.h>
#include <catalog/pg_proc.h>
#include <nodes/makefuncs.h>
#include <nodes/nodeFuncs.h>
#include <optimizer/clauses.h>
#include <optimizer/optimizer.h>
#include <utils/lsyscache.h>
}

namespace varve::past {
namespace {

// Null unless it is one of the relation's columns.
const Var* column_in(Node* node, const RelOptInfo* relation) {
  while (IsA(node, RelabelType)) node = reinterpret_cast<Node*>(castNode(RelabelType, node)->arg);
  const Var* column = IsA(node, Var) ? castNode(Var, node) : nullptr;
  const bool is_own = column != nullptr && static_cast<Index>(column->varno) == relation->relid;
  return is_own && column->varlevelsup == 0 && column->varattno > 0 ? column : nullptr;
}

void add_condition(Pushdown& pushdown, const Var* column, Oid operation, Node* value, bool is_any) {
  List* parts = NIL;
  for (const Oid part :
       {static_cast<Oid>(column->varattno), operation, exprType(value), is_any ? 1U : 0U})
    parts = lappend_oid(parts, part);
  pushdown.conditions = lappend(pushdown.conditions, parts);
  pushdown.values = lappend(pushdown.values, value);
}

// The past server must mean the same by it, whatever its settings are.
void add_comparison(Pushdown& pushdown, PlannerInfo* root, const RelOptInfo* relation,
                    Oid operation, Oid collation, Node* left, Node* value, bool is_any) {
  const Var* column = column_in(left, relation);
  if (column == nullptr || operation == InvalidOid || operation >= FirstGenbkiObjectId ||
      exprType(value) >= FirstGenbkiObjectId ||
      (collation != InvalidOid && collation != column->varcollid) ||
      op_volatile(operation) != PROVOLATILE_IMMUTABLE || !op_strict(operation) ||
      bms_is_member(static_cast<int>(relation->relid), pull_varnos(root, value)) ||
      contain_volatile_functions(value) || contain_subplans(value))
    return;
  add_condition(pushdown, column, operation, value, is_any);
}

void add_clause(Pushdown& pushdown, PlannerInfo* root, const RelOptInfo* relation, Expr* clause) {
  const auto argument = [](const List* arguments, int place) {
    return static_cast<Node*>(list_nth(arguments, place));
  };
  if (IsA(clause, OpExpr) && list_length(castNode(OpExpr, clause)->args) == 2) {
    const OpExpr* call = castNode(OpExpr, clause);
    for (const int side : {0, 1}) {
      add_comparison(pushdown, root, relation, side == 0 ? call->opno : get_commutator(call->opno),
                     call->inputcollid, argument(call->args, side), argument(call->args, 1 - side),
                     false);
    }
  } else if (IsA(clause, ScalarArrayOpExpr) && castNode(ScalarArrayOpExpr, clause)->useOr) {
    const ScalarArrayOpExpr* call = castNode(ScalarArrayOpExpr, clause);
    add_comparison(pushdown, root, relation, call->opno, call->inputcollid, argument(call->args, 0),
                   argument(call->args, 1), true);
  } else if (IsA(clause, NullTest) && castNode(NullTest, clause)->nulltesttype == IS_NULL) {
    const Var* column =
        column_in(reinterpret_cast<Node*>(castNode(NullTest, clause)->arg), relation);
    if (column != nullptr)
      add_condition(pushdown, column, InvalidOid, makeBoolConst(true, false), false);
  }
}

}  // namespace

Pushdown plan_pushdown(PlannerInfo* root, const RelOptInfo* relation, const List* clauses) {
  Pushdown pushdown;
  Bitmapset* used = nullptr;
  pull_varattnos(reinterpret_cast<Node*>(relation->reltarget->exprs), relation->relid, &used);
  for (int i = 0; i < list_length(clauses); ++i) {
    const RestrictInfo* each = list_nth_node(RestrictInfo, clauses, i);
    pull_varattnos(reinterpret_cast<Node*>(each->clause), relation->relid, &used);
    add_clause(pushdown, root, relation, each->clause);
  }
  for (int member = -1; (member = bms_next_member(used, member)) >= 0;)
    pushdown.columns = lappend_int(pushdown.columns, member + FirstLowInvalidHeapAttributeNumber);
  return pushdown;
}

}  // namespace varve::past
