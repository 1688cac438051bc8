#include "extension/past/scan.h"

#include "common/copy_text.h"
#include "extension/client/session.h"
#include "extension/past/pushdown.h"
#include "extension/pg/guard.h"

extern "C" {
#include <access/relation.h>
#include <utils/lsyscache.h>
#include <utils/rel.h>
}

namespace varve::past {
namespace {

using client::PastColumn;
using client::Wait;

// As the past server reads it, whatever this session's settings are.
const char* exact_text(Oid type, Datum value) {
  const int level = NewGUCNestLevel();  // An error undoes this too.
  for (const auto& [name, setting] :
       {std::pair("DateStyle", "ISO"), std::pair("IntervalStyle", "postgres"),
        std::pair("extra_float_digits", "3")})
    set_config_option(name, setting, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
  Oid function = InvalidOid;
  bool is_varlena = false;
  getTypeOutputInfo(type, &function, &is_varlena);
  const char* text = OidOutputFunctionCall(function, value);
  AtEOXact_GUC(true, level);
  return text;
}

}  // namespace

client::PastTable describe(const Point& point, const client::PastTable& wanted) {
  client::require_compute();
  Wait wait(Wait::Kind::kRead);
  return client::describe_past(client::sidecar().target(), point, MyDatabaseId, wanted, wait).at(0);
}

Scan::Scan(client::PastTable table, Oid today, TupleDesc shape, const List* columns,
           const ColumnFinder& find)
    : table_(std::move(table)) {
  std::vector<const PastColumn*> read;
  for (int i = 0; i < shape->natts; ++i) {
    const FormData_pg_attribute& column = *TupleDescAttr(shape, i);
    const bool is_used =
        !column.attisdropped && (list_member_int(columns, 0) || list_member_int(columns, i + 1));
    if (const PastColumn* source =
            outputs_.emplace_back(is_used ? find(table_, column) : nullptr, column).source())
      read.push_back(source);
  }
  // The lock is kept until the transaction ends.
  Relation relation = pg::call([&] { return try_relation_open(today, AccessShareLock); });
  check_access(table_, relation, read);
  security_ = RowSecurity::of(table_, relation);
  if (relation != nullptr) relation_close(relation, NoLock);

  for (const PastColumn* each : read) fetch(each);
  if (security_)
    std::ranges::for_each(security_->columns(), [this](const PastColumn* each) { fetch(each); });
  query_.database = MyDatabaseId;
  query_.lc_monetary = GetConfigOption("lc_monetary", false, false);
}

void Scan::fetch(const PastColumn* column) {
  if (places_.emplace(column, places_.size()).second) query_.columns.push_back(column->number);
}

void Scan::start(const List* conditions, std::span<const NullableDatum> values) {
  rows_.reset();
  query_.conditions.clear();
  for (int i = 0; i < list_length(conditions); ++i) {
    if (values[i].isnull) return;  // The operators are strict.
    const auto part = [&](ConditionPart which) {
      return list_nth_oid(list_nth_node(List, conditions, i), which);
    };
    const ColumnInput& column = outputs_.at(part(kColumn) - 1);
    // An error on a hidden row would tell of it.
    const bool may_leak = security_ && part(kOperator) != InvalidOid && !pg::call([&] {
                            return get_func_leakproof(get_opcode(part(kOperator)));
                          });
    if (!column.is_unchanged() || may_leak) continue;
    query_.conditions.push_back(
        {column.source()->number, part(kOperator), part(kValueType),
         pg::call([&] { return exact_text(part(kValueType), values[i].value); }),
         part(kIsAny) != 0});
  }
  client::require_compute();
  Wait wait(Wait::Kind::kRead);
  rows_.emplace(client::sidecar().target(), table_, query_, wait);
}

bool Scan::next_fields() {
  while (rows_) {
    if (const auto line = rows_->take()) {
      fields_.clear();
      for (const std::string_view field : copy_fields(*line)) fields_.push_back(copy_value(field));
      return true;
    }
    pg::call([] { CHECK_FOR_INTERRUPTS(); });
    if (Wait wait(Wait::Kind::kRead); !rows_->receive(wait)) rows_.reset();
  }
  return false;
}

const char* Scan::text_of(const PastColumn* column) const {
  if (column == nullptr) return nullptr;
  const std::optional<std::string>& field = fields_.at(places_.at(column));
  return field ? field->c_str() : nullptr;
}

bool Scan::next(Datum* values, bool* nulls) {
  for (;; MemoryContextReset(CurrentMemoryContext)) {
    if (!next_fields()) return false;
    if (!security_ || security_->admits([this](const PastColumn& each) { return text_of(&each); }))
      break;
  }
  std::vector<const char*> texts;
  texts.reserve(outputs_.size());
  for (const ColumnInput& each : outputs_) texts.push_back(text_of(each.source()));
  pg::call([&] {
    for (size_t i = 0; i < texts.size(); ++i) {
      nulls[i] = texts[i] == nullptr;
      values[i] = outputs_[i].read(texts[i]);
    }
  });
  return true;
}

}  // namespace varve::past
