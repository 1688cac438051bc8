#pragma once

#include "sidecar/compare/table_script.h"

namespace varve::compare {

// The DDL that turns one schema into another. What cannot be changed in place is dropped and made
// again, with all that depends on it. The caller carries the rows of such a table over.
class SchemaScript {
 public:
  // It changes nothing.
  SchemaScript() = default;
  // `tables` has the first schema's. `pairs` has those of them that may be changed, by their keys.
  SchemaScript(const Schema& from, const Schema& to, const Snapshot& tables,
               const std::map<std::string, const TablePair*>& pairs);

  // These take a key of the first schema, and of the second.
  bool drops(const std::string& key) const { return dropped_.contains(key); }
  bool makes(const std::string& key) const { return made_.contains(key); }
  bool alters(const std::string& key) const { return altered_.contains(key); }
  bool is_empty() const { return before_rows_.empty() && after_rows_.empty(); }

  const std::string& before_rows() const { return before_rows_; }
  const std::string& after_rows() const { return after_rows_; }
  // The materialized views that it makes, by their keys and in the order in which they are made.
  const std::vector<std::string>& made_views() const { return made_views_; }

 private:
  class Planner;

  std::set<std::string> dropped_;
  std::set<std::string> made_;
  std::map<std::string, Alterations> altered_;
  std::vector<std::string> made_views_;
  std::string before_rows_;
  std::string after_rows_;
};

}  // namespace varve::compare
