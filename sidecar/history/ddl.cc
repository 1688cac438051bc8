#include "sidecar/history/ddl.h"

namespace varve::history {
namespace {

constexpr size_t kTriggerNameShift = 8;  // Two more oids come before it.
constexpr size_t kConstraintKindOffset = 72;
constexpr size_t kTypeKindOffset = 79;

const std::map<std::string, std::string> kNouns{{"pg_authid", "role"},
                                                {"pg_class", ""},
                                                {"pg_constraint", "constraint"},
                                                {"pg_database", "database"},
                                                {"pg_event_trigger", "event trigger"},
                                                {"pg_extension", "extension"},
                                                {"pg_namespace", "schema"},
                                                {"pg_policy", "policy"},
                                                {"pg_proc", "function"},
                                                {"pg_publication", "publication"},
                                                {"pg_trigger", "trigger"},
                                                {"pg_type", "type"}};

const char* noun_of_relation(char kind) {
  if (kind == 'r' || kind == 'p') return "table";
  if (kind == 'i' || kind == 'I') return "index";
  if (kind == 'v') return "view";
  if (kind == 'm') return "materialized view";
  if (kind == 'S') return "sequence";
  return kind == 'f' ? "foreign table" : "type";
}

// What Postgres makes by itself, along with something else.
bool is_incidental(const std::string& catalog, const NamedRow& row, std::string_view data) {
  const auto has = [&](size_t offset, char kind) {
    return offset < data.size() && data[offset] == kind;
  };
  if (catalog == "pg_type") return row.name.starts_with('_') || has(kTypeKindOffset, 'c');
  if (catalog == "pg_constraint") return has(kConstraintKindOffset, 'n');
  return row.name.starts_with("pg_toast") || row.name.starts_with("pg_temp_") ||
         row.name.starts_with("RI_ConstraintTrigger");
}

}  // namespace

bool DdlDescriber::reads(const std::string& catalog) {
  return catalog == "pg_attribute" || kNouns.contains(catalog);
}

void DdlDescriber::note_catalog(const std::string& catalog) {
  if (!reads(catalog) && !catalog.starts_with("pg_statistic") && !catalog.ends_with("depend") &&
      !catalog.starts_with("pg_largeobject"))
    other_catalogs_.insert(catalog);
}

void DdlDescriber::note_row(const std::string& catalog, RowVersion version, std::string_view data) {
  const bool is_new = context_.is_ours(version.xmin);
  if (is_new == context_.is_ours(version.xmax)) return;
  if (catalog == "pg_attribute") {
    const ColumnRow row = column_row(version, data, context_.pg_major);
    auto& change = columns_[{row.table, row.number}];
    (is_new ? change.after : change.before) = row;
    return;
  }
  const size_t shift = catalog == "pg_trigger" ? std::min(kTriggerNameShift, data.size()) : 0;
  const NamedRow row = named_row(version, data.substr(shift), context_.pg_major);
  if (row.name.empty() || is_incidental(catalog, row, data)) return;
  auto& change = objects_[{catalog, read_at<uint32_t>(data, 0, "a row")}];
  (is_new ? change.after : change.before) = row;
}

void DdlDescriber::describe_column(const Change<ColumnRow>& change) {
  if (!change.after) return;
  const ColumnRow& column = *change.after;
  const NamedRow* table = context_.find_table(column.table);
  const auto own = objects_.find({"pg_class", column.table});
  if (table == nullptr || table->is_temporary || (own != objects_.end() && !own->second.before) ||
      (column.is_dropped() && !change.before))
    return;
  std::string deed = "altered column " + column.name;
  if (!change.before) {
    deed = "added column " + column.name;
  } else if (column.is_dropped()) {
    deed = "dropped column " + change.before->name;
    description_.dropped_columns.emplace(column.table, change.before->name);
  } else if (column.name != change.before->name) {
    deed = fmt::format("renamed column {} to {}", change.before->name, column.name);
  } else if (column.type != change.before->type) {
    deed = "changed the type of column " + column.name;
  }
  description_.deeds.push_back(fmt::format("{} in {}", deed, context_.qualified_name(*table)));
  description_.altered_tables.insert(column.table);
}

// A table's is reported with its rows, as a truncation or a rewrite.
void DdlDescriber::describe_new_file(const NamedRow& relation) {
  is_explained_ = true;
  const std::string name = context_.qualified_name(relation);
  if (relation.kind == 'S') {
    description_.deeds.push_back("altered sequence " + name);
  } else if (relation.kind == 'i') {
    rebuilt_indexes_.push_back("rebuilt index " + name);
  } else {
    has_new_table_file_ = true;
  }
}

void DdlDescriber::describe_object(const std::string& catalog, const Change<NamedRow>& change) {
  const NamedRow& row = change.after ? *change.after : change.before.value();
  const bool is_relation = catalog == "pg_class";
  const auto name = [&](const NamedRow& of) {
    return is_relation ? context_.qualified_name(of) : of.name;
  };
  const std::string noun = is_relation ? noun_of_relation(row.kind) : kNouns.at(catalog);
  const bool is_in_both = change.before && change.after;
  const bool is_renamed = is_in_both && name(*change.before) != name(row);
  if (is_relation && row.is_temporary) {
    is_explained_ = true;
    return;
  }
  if (is_relation && is_in_both && !is_renamed && change.before->file_number != row.file_number)
    return describe_new_file(row);
  if (is_relation && is_in_both && !is_renamed && change.before->settings == row.settings) return;
  if (is_relation && change.before && !description_.altered_tables.insert(row.oid).second &&
      !is_renamed)
    return;
  const char* verb = is_in_both ? "altered" : change.after ? "created" : "dropped";
  description_.deeds.push_back(
      is_renamed ? fmt::format("renamed {} {} to {}", noun, name(*change.before), name(row))
                 : fmt::format("{} {} {}", verb, noun, name(row)));
}

DdlDescriber::Description DdlDescriber::finish() {
  for (const auto& [key, change] : columns_) describe_column(change);
  const bool has_temporary = std::ranges::any_of(objects_, [](const auto& each) {
    const auto& [before, after] = each.second;
    return each.first.first == "pg_class" && (after ? *after : before.value()).is_temporary;
  });
  for (const auto& [key, change] : objects_) {
    if (!has_temporary || key.first != "pg_constraint") describe_object(key.first, change);
  }
  if (!has_new_table_file_)
    std::ranges::move(rebuilt_indexes_, std::back_inserter(description_.deeds));
  if (description_.deeds.empty() && !is_explained_) {
    for (const std::string& catalog : other_catalogs_)
      description_.deeds.push_back("changed " + catalog);
  }
  return std::move(description_);
}

}  // namespace varve::history
