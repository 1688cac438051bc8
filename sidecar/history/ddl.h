// Says what a transaction did to definitions, from the rows that it changed in the catalogs.
#pragma once

#include <set>

#include "sidecar/history/system_tables.h"

namespace varve::history {

class DdlDescriber {
 public:
  struct Context {
    uint32_t pg_major;
    std::function<bool(uint32_t xid)> is_ours;
    std::function<std::string(const NamedRow&)> qualified_name;
    // Null unless it is a user's table.
    std::function<const NamedRow*(uint32_t oid)> find_table;
  };
  struct Description {
    std::vector<std::string> deeds;
    std::set<uint32_t> altered_tables;
    std::multimap<uint32_t, std::string> dropped_columns;  // By their tables' oids.
  };

  explicit DdlDescriber(Context context) : context_(std::move(context)) {}

  // Whether rows of this catalog say more than that it has changed.
  static bool reads(const std::string& catalog);
  void note_catalog(const std::string& catalog);
  void note_row(const std::string& catalog, RowVersion version, std::string_view data);
  Description finish();

 private:
  template <typename Row>
  struct Change {
    std::optional<Row> before;
    std::optional<Row> after;
  };

  void describe_column(const Change<ColumnRow>& change);
  void describe_new_file(const NamedRow& relation);
  void describe_object(const std::string& catalog, const Change<NamedRow>& change);

  Context context_;
  std::map<std::pair<std::string, uint32_t>, Change<NamedRow>> objects_;
  std::map<std::pair<uint32_t, int16_t>, Change<ColumnRow>> columns_;
  std::set<std::string> other_catalogs_;
  std::vector<std::string> rebuilt_indexes_;
  bool has_new_table_file_ = false;  // Which is cause enough for those.
  bool is_explained_ = false;        // By a new file, or by something temporary.
  Description description_;
};

}  // namespace varve::history
