// What a query needs of a past table: which columns, and which rows. Every condition is checked
// again here, so one that is not sent costs only time.
#pragma once

#include "extension/pg/planner.h"

namespace varve::past {

// These frames own nothing, so they may ereport.

// For each condition, its list has these numbers.
enum ConditionPart { kColumn, kOperator, kValueType, kIsAny };

struct Pushdown {
  List* columns = NIL;  // Numbers. 0 stands for all.
  List* conditions = NIL;
  List* values = NIL;  // An expression for each condition.
};

// `clauses` are RestrictInfos.
Pushdown plan_pushdown(PlannerInfo* root, const RelOptInfo* relation, const List* clauses);

}  // namespace varve::past
