// Writes the statements that turn one side of a comparison into the other.
#pragma once

#include "sidecar/compare/row_script.h"
#include "sidecar/compare/schema_script.h"

namespace varve::compare {

struct TableJob {
  const TablePair* pair;
  // What the first side's table has become by the time that the script runs. Null if there is none.
  const Table* now;
  RowUpdates updates;
  bool keeps_rows = false;  // It is made anew, and only its definition is to change.
};

struct Migration {
  const Comparison& comparison;
  const Snapshot& now;  // What the script will run on.
  const SchemaScript& ddl;
  std::vector<TableJob> jobs;
  OnConflict on_conflict = OnConflict::kStop;
  // The script runs on a later state than the first side's, whose writes it must keep.
  bool is_undo = false;
  bool may_stream = false;  // The comparison lasts until the script has run.
  // For an undo: where the sequence in this file stood around the transaction.
  std::function<v1::SequenceRange(uint32_t file)> range_of_sequence;
};

struct MigrationOutcome {
  RowCounts counts;
  bool changes_views_or_sequences = false;
  std::vector<std::string> remarks;
};

MigrationOutcome write_migration(Script& script, const Migration& migration);

}  // namespace varve::compare
