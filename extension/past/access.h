// A role sees in the past only what it may see today.
#pragma once

#include "extension/client/past.h"
#include "extension/pg/planner.h"

namespace varve::past {

// A column of the past, on its way into a value of today.
class ColumnInput {
 public:
  // With no source, it is null.
  ColumnInput(const client::PastColumn* source, const FormData_pg_attribute& target);

  const client::PastColumn* source() const { return source_; }
  // Whether a condition on the target means the same on the source.
  bool is_unchanged() const { return is_unchanged_; }
  // May ereport. `text` may be null.
  Datum read(const char* text);

 private:
  const client::PastColumn* source_;
  bool is_unchanged_;
  int32 type_modifier_;
  Oid parameter_ = InvalidOid;
  FmgrInfo input_{};
};

// Null if the column was not there then.
const client::PastColumn* column_then(const client::PastTable& table,
                                      const FormData_pg_attribute& today);

// Throws unless the current user may read those columns. `today` is null if the table has been
// dropped. What is gone is for its owner alone.
void check_access(const client::PastTable& table, Relation today,
                  const std::vector<const client::PastColumn*>& columns);

// Today's policies for the current user, as a test of one row. It lives in the current memory
// context.
class RowSecurity {
 public:
  // Empty if none apply.
  static std::optional<RowSecurity> of(const client::PastTable& table, Relation today);

  std::vector<const client::PastColumn*> columns() const;
  // `text_of` gives a column's value in the row, or null.
  bool admits(const std::function<const char*(const client::PastColumn&)>& text_of);

 private:
  TupleDesc shape_ = nullptr;
  PlannedStmt* plan_ = nullptr;
  std::map<int, ColumnInput> inputs_;  // By today's numbers.
  bool uses_whole_row_ = false;
};

}  // namespace varve::past
