// Finds the rows of one table that differ, in memory that does not grow with them.
#pragma once

#include "sidecar/compare/comparison.h"

namespace varve::compare {

// The columns that are compared: first those that tell which row is which, then the others that
// both sides have, and last those that only the second has.
struct RowShape {
  std::vector<ColumnPair> fields;
  size_t identifying = 0;
  size_t shared = 0;
  bool has_key = false;  // If not, all that are shared identify, and the rows are a multiset.
  // For each of the last, what the first side's rows are taken to hold.
  std::vector<std::optional<std::string>> fills;

  // `compares` says whether a column that both have can be compared; else it counts as new.
  static RowShape of(const TablePair& pair, const std::function<bool(const ColumnPair&)>& compares,
                     const std::set<const Column*>& left_out = {}, bool may_use_key = true);
  const Column& column(size_t field) const {
    return *(fields[field].to != nullptr ? fields[field].to : fields[field].from);
  }
};

// A filled row differs only in columns that the first side lacks.
enum class RowChange : char { kAdded = '+', kRemoved = '-', kChanged = '~', kFilled = 'f' };

struct RowCounts {
  uint64_t added = 0;
  uint64_t removed = 0;
  uint64_t changed = 0;
  uint64_t filled = 0;

  void count(RowChange change);
  void add(const RowCounts& other);
  bool any() const { return added + removed + changed + filled > 0; }
};

// Rows are in COPY's text, with a tab after every field. One that a side lacks is empty.
using RowVisitor = std::function<void(RowChange, std::string_view from, std::string_view to)>;
// If rows are only added, `on_only_added` is told their number before the first is visited.
RowCounts compare_rows(const Comparison& comparison, const TablePair& pair, const RowShape& shape,
                       const RowVisitor& visit,
                       const std::function<void(uint64_t)>& on_only_added = nullptr);

// How many rows are added, if it is known without reading any that nothing else differs. Or else 0.
uint64_t known_additions(const Comparison& comparison, const TablePair& pair);

// The first fields of such a row.
std::string_view first_fields(std::string_view row, size_t count);

}  // namespace varve::compare
