#pragma once

#include "extension/past/access.h"

namespace varve::past {

// Reads a table as it was, into rows of some shape of today.
class Scan {
 public:
  using ColumnFinder = std::function<const client::PastColumn*(const client::PastTable&,
                                                               const FormData_pg_attribute&)>;

  // Checks the current user's access. `columns` is as in a Pushdown: the others stay null.
  Scan(client::PastTable table, Oid today, TupleDesc shape, const List* columns,
       const ColumnFinder& find);

  // From the first row, with a value for each of a Pushdown's conditions.
  void start(const List* conditions, std::span<const NullableDatum> values);
  // The current memory context must be for one row alone, since it may be reset.
  bool next(Datum* values, bool* nulls);

 private:
  void fetch(const client::PastColumn* column);
  bool next_fields();
  const char* text_of(const client::PastColumn* column) const;

  client::PastTable table_;
  std::vector<ColumnInput> outputs_;
  std::optional<RowSecurity> security_;
  client::PastQuery query_;
  std::map<const client::PastColumn*, size_t> places_;
  std::optional<client::PastRows> rows_;
  std::vector<std::optional<std::string>> fields_;
};

// The table at that point, or failing that its namesake.
client::PastTable describe(const Point& point, const client::PastTable& wanted);

}  // namespace varve::past
