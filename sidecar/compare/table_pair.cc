#include "sidecar/compare/table_pair.h"

#include <algorithm>

namespace varve::compare {

bool ColumnPair::keeps_values() const {
  return from != nullptr && to != nullptr && from->type == to->type &&
         from->is_generated == to->is_generated &&
         std::ranges::includes(to->type_parts, from->type_parts);
}

bool TablePair::keeps_all_values() const {
  return std::ranges::all_of(columns, &ColumnPair::keeps_values);
}

std::vector<ColumnPair> pair_columns(const Table* from, const Table* to, bool by_number) {
  std::vector<ColumnPair> pairs;
  std::vector<const Column*> left;
  if (from != nullptr) {
    for (const Column& each : from->columns) left.push_back(&each);
  }
  if (to != nullptr) {
    for (const Column& each : to->columns) pairs.push_back({nullptr, &each});
  }
  const auto match_by = [&](auto member) {
    for (ColumnPair& pair : pairs) {
      const auto found = std::ranges::find(left, pair.to->*member, member);
      if (pair.from != nullptr || found == left.end()) continue;
      pair.from = *found;
      left.erase(found);
    }
  };
  if (by_number) match_by(&Column::number);
  match_by(&Column::name);
  for (const Column* each : left) pairs.push_back({each, nullptr});
  return pairs;
}

std::vector<TablePair> pair_tables(const Snapshot& from, const Snapshot& to, bool is_one_history) {
  const auto by_oid = [&](const Table& table, const Snapshot& other) {
    return is_one_history ? other.table(table.oid) : nullptr;
  };
  std::vector<TablePair> pairs;
  std::set<const Table*> taken;
  for (const auto& [oid, each] : to.tables()) {
    const Table* same = by_oid(each, from);
    const Table* earlier = same != nullptr ? same : from.table(each.key());
    if (same == nullptr && earlier != nullptr && by_oid(*earlier, to) != nullptr) earlier = nullptr;
    taken.insert(earlier);
    pairs.push_back({earlier, &each, pair_columns(earlier, &each, same != nullptr)});
  }
  for (const auto& [oid, each] : from.tables()) {
    if (!taken.contains(&each))
      pairs.push_back({&each, nullptr, pair_columns(&each, nullptr, false)});
  }
  std::ranges::sort(pairs, {}, [](const TablePair& each) { return each.either().title(); });
  return pairs;
}

}  // namespace varve::compare
