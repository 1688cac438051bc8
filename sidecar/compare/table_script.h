// Changes a table's columns and checks in place, where ALTER TABLE can give just what is wanted.
#pragma once

#include "sidecar/compare/table_pair.h"

namespace varve::compare {

bool can_alter(const TablePair& pair);

struct Alterations {
  std::string removals;   // Under its old name, before other objects are dropped.
  std::string renames;    // After they are.
  std::string additions;  // Once types have been made.
  std::string finish;     // Once its rows are right.
};
Alterations alterations_of(const TablePair& pair);

// For people, such as "added column note text". It may leave some differences out.
std::vector<std::string> describe_alterations(const TablePair& pair);

}  // namespace varve::compare
