#include "extension/past/access.h"

#include "extension/pg/guard.h"

extern "C" {
#include <access/htup_details.h>
#include <access/sysattr.h>
#include <funcapi.h>
#include <nodes/makefuncs.h>
#include <rewrite/rewriteHandler.h>
#include <rewrite/rewriteManip.h>
#include <rewrite/rowsecurity.h>
#include <tcop/tcopprot.h>
#include <utils/acl.h>
#include <utils/builtins.h>
#include <utils/lsyscache.h>
#include <utils/rel.h>
#include <utils/rls.h>
#include <utils/snapmgr.h>
}

namespace varve::past {
namespace {

using client::PastColumn;
using client::PastTable;

// These frames own nothing, so they may ereport.

bool applies_to_us(const RowSecurityPolicy& policy) {
  const auto* roles = reinterpret_cast<const Oid*>(ARR_DATA_PTR(policy.roles));
  return policy.qual != nullptr && (policy.polcmd == '*' || policy.polcmd == ACL_SELECT_CHR) &&
         std::any_of(roles, roles + ARR_DIMS(policy.roles)[0], [](Oid role) {
           return role == ACL_ID_PUBLIC || has_privs_of_role(GetUserId(), role);
         });
}

Node* policy_condition(Relation today) {
  List* any_of = lappend(NIL, makeBoolConst(false, false));
  List* all_of = NIL;
  for (int i = 0; today->rd_rsdesc != nullptr && i < list_length(today->rd_rsdesc->policies); ++i) {
    const auto* policy = static_cast<RowSecurityPolicy*>(list_nth(today->rd_rsdesc->policies, i));
    List*& list = policy->permissive ? any_of : all_of;
    if (applies_to_us(*policy)) list = lappend(list, copyObjectImpl(policy->qual));
  }
  return reinterpret_cast<Node*>(make_ands_explicit(lappend(all_of, make_orclause(any_of))));
}

struct Parameters {
  int whole_row;  // The others have their columns' numbers.
  List* columns = NIL;
};

Node* to_parameter(Var* column, replace_rte_variables_context* context) {
  auto* parameters = static_cast<Parameters*>(context->callback_arg);
  parameters->columns = lappend_int(parameters->columns, column->varattno);
  Param* parameter = makeNode(Param);
  parameter->paramkind = PARAM_EXTERN;
  parameter->paramid = column->varattno > 0 ? column->varattno : parameters->whole_row;
  parameter->paramtype = column->vartype;
  parameter->paramtypmod = column->vartypmod;
  parameter->paramcollid = column->varcollid;
  parameter->location = -1;
  return reinterpret_cast<Node*>(parameter);
}

// "SELECT WHERE condition". It never passes through text, in which a name could be made to mean
// something else.
PlannedStmt* plan_test(Relation today, Parameters& parameters) {
  Query* query = makeNode(Query);
  query->commandType = CMD_SELECT;
  query->canSetTag = true;
  Node* condition = policy_condition(today);
  query->hasSubLinks = checkExprHasSubLink(condition);
  query->jointree = makeFromExpr(
      NIL, replace_rte_variables(condition, 1, 0, to_parameter, &parameters, &query->hasSubLinks));
  AcquireRewriteLocks(query, true, false);
  return pg_plan_query(linitial_node(Query, QueryRewrite(query)), "", 0, nullptr);
}

bool gives_a_row(PlannedStmt* plan, ParamListInfo parameters) {
  QueryDesc* query = CreateQueryDesc(plan, "", GetActiveSnapshot(), InvalidSnapshot, None_Receiver,
                                     parameters, nullptr, 0);
  ExecutorStart(query, 0);
  pg::run_to_end(query);
  const bool has_row = query->estate->es_processed > 0;
  ExecutorFinish(query);
  ExecutorEnd(query);
  FreeQueryDesc(query);
  return has_row;
}

template <typename... Objects>
bool has_privilege(PGFunction question, const char* privilege, Objects... objects) {
  return pg::call([&] {
    const Datum name = CStringGetTextDatum(privilege);
    if constexpr (sizeof...(objects) == 1) {
      return DatumGetBool(DirectFunctionCall2Coll(question, InvalidOid, objects..., name));
    } else {
      return DatumGetBool(DirectFunctionCall3Coll(question, InvalidOid, objects..., name));
    }
  });
}

bool acts_as(Oid role) {
  return pg::call([&] { return has_privs_of_role(GetUserId(), role); });
}

}  // namespace

ColumnInput::ColumnInput(const PastColumn* source, const FormData_pg_attribute& target)
    : source_(source),
      is_unchanged_(source != nullptr && source->type == target.atttypid &&
                    source->type_modifier == target.atttypmod &&
                    source->collation == target.attcollation),
      type_modifier_(target.atttypmod) {
  if (source == nullptr) return;
  pg::call([&] {
    Oid function = InvalidOid;
    getTypeInputInfo(target.atttypid, &function, &parameter_);
    fmgr_info(function, &input_);
  });
}

Datum ColumnInput::read(const char* text) {
  return text == nullptr
             ? 0
             : InputFunctionCall(&input_, const_cast<char*>(text), parameter_, type_modifier_);
}

const PastColumn* column_then(const PastTable& table, const FormData_pg_attribute& today) {
  const auto found = std::ranges::find_if(table.columns, [&](const PastColumn& each) {
    return today.attrelid == table.oid ? each.number == today.attnum
                                       : each.name == NameStr(today.attname);
  });
  return today.attisdropped || found == table.columns.end() ? nullptr : &*found;
}

void check_access(const PastTable& table, Relation today,
                  const std::vector<const PastColumn*>& columns) {
  const auto denied = [&](const std::string& hint = "") {
    return Error(Code::kDenied, "permission denied for table {}", table.name).with_hint(hint);
  };
  if ((today == nullptr || today->rd_id != table.oid) && !acts_as(table.owner))
    throw denied("It has been dropped, so only its owner may read its past.");
  if (today == nullptr) return;
  const Datum oid = ObjectIdGetDatum(today->rd_id);
  if (!has_privilege(has_schema_privilege_id, "USAGE",
                     ObjectIdGetDatum(RelationGetNamespace(today))) ||
      !has_privilege(has_any_column_privilege_id, "SELECT", oid))
    throw denied();
  std::set<const PastColumn*> unchecked(columns.begin(), columns.end());
  for (int i = 0; i < today->rd_att->natts; ++i) {
    const FormData_pg_attribute& each = *TupleDescAttr(today->rd_att, i);
    if (unchecked.erase(column_then(table, each)) > 0 &&
        !has_privilege(has_column_privilege_id_attnum, "SELECT", oid, Int16GetDatum(each.attnum)))
      throw denied();
  }
  if (unchecked.empty() || acts_as(today->rd_rel->relowner)) return;
  throw denied(fmt::format("Its column {} has been dropped, so only its owner may read that.",
                           (*unchecked.begin())->name));
}

std::optional<RowSecurity> RowSecurity::of(const PastTable& table, Relation today) {
  if (today == nullptr ||
      pg::call([&] { return check_enable_rls(today->rd_id, InvalidOid, false); }) != RLS_ENABLED)
    return std::nullopt;
  RowSecurity test;
  test.shape_ = pg::call([&] { return CreateTupleDescCopy(today->rd_att); });
  Parameters parameters{test.shape_->natts + 1};
  test.plan_ = pg::call([&] { return plan_test(today, parameters); });
  test.uses_whole_row_ = list_member_int(parameters.columns, 0);
  for (int number = FirstLowInvalidHeapAttributeNumber; number <= test.shape_->natts; ++number) {
    const FormData_pg_attribute* column =
        number > 0 ? TupleDescAttr(test.shape_, number - 1) : nullptr;
    const bool is_in_row = test.uses_whole_row_ && column != nullptr && !column->attisdropped;
    if (number == 0 || (!is_in_row && !list_member_int(parameters.columns, number))) continue;
    const PastColumn* source = column != nullptr ? column_then(table, *column) : nullptr;
    if (source == nullptr)
      throw Error(Code::kDenied, "the row security of table {} needs a column that its past lacks",
                  table.name);
    test.inputs_.emplace(number, ColumnInput(source, *column));
  }
  return test;
}

std::vector<const PastColumn*> RowSecurity::columns() const {
  std::vector<const PastColumn*> all;
  all.reserve(inputs_.size());
  for (const auto& [number, input] : inputs_) all.push_back(input.source());
  return all;
}

bool RowSecurity::admits(const std::function<const char*(const PastColumn&)>& text_of) {
  const int count = shape_->natts;
  std::vector<Datum> values(count);
  const auto nulls = std::make_unique<bool[]>(count);
  std::fill_n(nulls.get(), count, true);
  for (auto& each : inputs_) {
    const char* text = text_of(*each.second.source());
    nulls[each.first - 1] = text == nullptr;
    try {
      values[each.first - 1] = pg::call([&] { return each.second.read(text); });
    } catch (const pg::Reported&) {
      // Its own message would show the value.
      throw Error(Code::kDenied, "row security needs column {}, whose past does not fit its type",
                  each.second.source()->name);
    }
  }
  return pg::call([&] {
    ParamListInfo parameters = makeParamList(count + 1);
    for (int i = 0; i < count; ++i)
      parameters->params[i] = {values[i], nulls[i], PARAM_FLAG_CONST,
                               TupleDescAttr(shape_, i)->atttypid};
    const Datum row = uses_whole_row_
                          ? HeapTupleGetDatum(heap_form_tuple(shape_, values.data(), nulls.get()))
                          : 0;
    parameters->params[count] = {row, !uses_whole_row_, PARAM_FLAG_CONST, shape_->tdtypeid};
    return gives_a_row(plan_, parameters);
  });
}

}  // namespace varve::past
