// Which table, and which of its columns, is which on two sides of a comparison.
#pragma once

#include "sidecar/compare/snapshot.h"

namespace varve::compare {

struct ColumnPair {
  // Either may be null.
  const Column* from = nullptr;
  const Column* to = nullptr;

  // The first side's values will do for the second.
  bool keeps_values() const;
};

struct TablePair {
  // Either may be null.
  const Table* from = nullptr;
  const Table* to = nullptr;
  // In the second side's order, and then those that only the first has.
  std::vector<ColumnPair> columns;

  const Table& either() const { return to != nullptr ? *to : *from; }
  bool has_both() const { return from != nullptr && to != nullptr; }
  // Otherwise one side's rows are not known.
  bool is_logged() const { return either().is_logged && (from == nullptr || from->is_logged); }
  bool keeps_all_values() const;
};

// Where one side descends from the other, oids and columns' numbers show what was renamed. Two
// branches give out the same ones, so otherwise only names count.
std::vector<TablePair> pair_tables(const Snapshot& from, const Snapshot& to, bool is_one_history);
std::vector<ColumnPair> pair_columns(const Table* from, const Table* to, bool by_number);

}  // namespace varve::compare
