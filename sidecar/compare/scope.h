// The part of a comparison that --table leaves.
#pragma once

#include "sidecar/compare/comparison.h"

namespace varve::compare {

class Scope {
 public:
  // With no name, it is everything.
  Scope(const Comparison& comparison, const std::string& table);

  // The pairs that have that name, on either side.
  const std::vector<const TablePair*>& named() const { return named_; }
  // With partitions and children.
  bool has(const TablePair& pair) const;
  // An object that depends on one of those tables, or that such an object needs and a side lacks.
  bool has(const std::string& key) const { return is_all_ || keys_.contains(key); }

 private:
  void add_objects(const Schema& schema, const Schema& other);

  bool is_all_;
  std::vector<const TablePair*> named_;
  std::set<const TablePair*> pairs_;
  std::set<std::string> keys_;
};

// What `base` would be, had it changed as the first side must to become the second. Throws if it
// has already changed what that would.
Schema with_changes(const Schema& base, const Comparison& comparison, const Scope& scope);

// The tables whose definitions in `base` are still as on the first side, by their keys.
std::map<std::string, const TablePair*> changeable_tables(const Schema& base,
                                                          const Comparison& comparison,
                                                          const Scope& scope);

}  // namespace varve::compare
