#include "sidecar/compare/scope.h"

namespace varve::compare {

Scope::Scope(const Comparison& comparison, const std::string& table) : is_all_(table.empty()) {
  if (is_all_) return;
  for (const auto& [side, member] : {std::pair(&comparison.from(), &TablePair::from),
                                     std::pair(&comparison.to(), &TablePair::to)}) {
    const std::set<uint32_t> named = side->tables_named(table);
    const std::set<uint32_t> family = side->family_of(named);
    for (const TablePair& pair : comparison.pairs()) {
      const Table* own = pair.*member;
      if (own == nullptr || !family.contains(own->oid)) continue;
      if (named.contains(own->oid) && std::ranges::count(named_, &pair) == 0)
        named_.push_back(&pair);
      pairs_.insert(&pair);
      if (pair.from != nullptr) keys_.insert(pair.from->key());
      if (pair.to != nullptr) keys_.insert(pair.to->key());
    }
  }
  if (!comparison.may_differ_in_schema()) return;
  add_objects(comparison.from().schema(), comparison.to().schema());
  add_objects(comparison.to().schema(), comparison.from().schema());
}

void Scope::add_objects(const Schema& schema, const Schema& other) {
  for (size_t known = 0; std::exchange(known, keys_.size()) != keys_.size();) {
    for (const Object& each : schema.objects()) {
      for (const std::string& need : each.needs) {
        // All that is in a schema depends on it, and is not therefore wanted.
        if (keys_.contains(need) && !need.starts_with("SCHEMA") &&
            (each.kind != "TABLE" || keys_.contains(each.key)))
          keys_.insert(each.key);
        if (keys_.contains(each.key) && other.find(need) == nullptr) keys_.insert(need);
      }
    }
  }
}

bool Scope::has(const TablePair& pair) const {
  return pairs_.contains(&pair) || (!pair.has_both() && has(pair.either().key())) || is_all_;
}

Schema with_changes(const Schema& base, const Comparison& comparison, const Scope& scope) {
  const Schema& from = comparison.from().schema();
  const Schema& to = comparison.to().schema();
  const auto is_changed = [&](const std::string& key) {
    return scope.has(key) && !are_same(from.find(key), to.find(key));
  };
  for (const Schema* side : {&from, &to}) {
    for (const Object& each : side->objects()) {
      if (!is_changed(each.key) || are_same(base.find(each.key), from.find(each.key))) continue;
      throw Error(Code::kRefused, "{} has been {} since", each.title(),
                  base.find(each.key) == nullptr   ? "dropped or renamed"
                  : from.find(each.key) == nullptr ? "made again"
                                                   : "altered");
    }
  }
  Schema result;
  for (const Object& each : to.objects()) {
    if (const Object* kept = is_changed(each.key) ? &each : base.find(each.key)) result.add(*kept);
  }
  for (const Object& each : base.objects()) {
    if (!is_changed(each.key) && result.find(each.key) == nullptr) result.add(each);
  }
  return result;
}

std::map<std::string, const TablePair*> changeable_tables(const Schema& base,
                                                          const Comparison& comparison,
                                                          const Scope& scope) {
  const Schema& from = comparison.from().schema();
  std::map<std::string, const TablePair*> pairs;
  for (const TablePair& pair : comparison.pairs()) {
    if (pair.from == nullptr) continue;
    const std::string key = pair.from->key();
    const bool is_unchanged =
        pair.to != nullptr && pair.keeps_all_values() &&
        are_same(from.find(key), comparison.to().schema().find(pair.to->key()));
    if ((scope.has(pair) || is_unchanged) && are_same(base.find(key), from.find(key)))
      pairs[key] = &pair;
  }
  return pairs;
}

}  // namespace varve::compare
