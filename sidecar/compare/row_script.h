#pragma once

#include "sidecar/compare/row_diff.h"
#include "sidecar/compare/script.h"

namespace varve::compare {

// Where the rows go, under the names that hold when the script runs.
struct RowTarget {
  std::string table;
  std::string title;
  std::vector<const Column*> fields;  // As in the RowShape.
  std::vector<const Column*> others;  // These keep their values, or get their defaults.
  bool has_foreign_keys = true;
};

// What led from one side to the other, where that is known.
struct RowUpdates {
  uint64_t count = 0;
  bool has_moves = false;  // Between partitions, which the count leaves out.
  bool may_have_new_keys = false;
};

// The statements that change one table's rows. The differences are staged in a temporary table,
// with what each row was in o1, o2... and what it is to be in n1, n2...
class RowScript {
 public:
  RowScript(Script& script, RowShape shape, RowTarget target, OnConflict on_conflict);

  // In this order. If nothing was staged, the others write nothing.
  RowCounts stage(const Comparison& comparison, const TablePair& pair, RowUpdates updates);
  // In place of that, where it can: the rows are read from `comparison` only as the script runs.
  std::optional<RowCounts> stream(const Comparison& comparison, const TablePair& pair);
  void find_conflicts();
  void apply();
  void check_keys();

  bool has_key() const { return shape_.has_key; }

 private:
  // What `format` gives for each of the first `count` fields: {0} is its name, {1} its number, and
  // {2} its equality.
  std::string each_field(size_t count, std::string_view format, const char* separator = ", ") const;
  std::string all_fields(std::string_view format) const {
    return each_field(shape_.fields.size(), format);
  }
  std::string matches(const char* staged = "s") const;
  std::string unskippable() const;
  std::string is_conflict() const;
  bool can_copy_in(uint64_t added_rows) const;
  void begin_rows();
  void find_places();
  void replace_changed_rows();

  Script& script_;
  RowShape shape_;
  RowTarget target_;
  OnConflict on_conflict_;
  std::string staged_;
  RowCounts counts_;
  bool may_have_halves_ = false;
  bool may_have_merged_halves_ = false;
  bool copies_in_ = false;  // The rows go straight to their table, and none is staged.
};

// A null of the column's type, without a domain's constraints or a limit on its length.
std::string unconstrained(const std::string& column);
// In brackets, or for none, nothing.
std::string column_list(const std::vector<const Column*>& columns);

}  // namespace varve::compare
