#include <absl/strings/str_join.h>

#include "common/copy_text.h"
#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

using compare::RowChange;

const char* change_name(RowChange change) {
  return change == RowChange::kAdded     ? "added"
         : change == RowChange::kRemoved ? "removed"
                                         : "changed";
}

char change_sign(RowChange change) {
  return static_cast<char>(change == RowChange::kFilled ? RowChange::kChanged : change);
}

// A row that is removed never had the columns that are new.
size_t fields_shown(const compare::RowShape& shape, RowChange change) {
  return change == RowChange::kRemoved ? shape.shared : shape.fields.size();
}

Json row_json(const compare::RowShape& shape, size_t count, std::string_view row) {
  const auto fields = copy_fields(row);
  Json values = Json::object();
  for (size_t i = 0; i < count; ++i) {
    const auto value = copy_value(fields.at(i));
    values[shape.column(i).name] = value ? Json(*value) : Json();
  }
  return values;
}

std::string row_text(const compare::RowShape& shape, RowChange change, std::string_view from,
                     std::string_view to) {
  const auto old_fields = copy_fields(change == RowChange::kAdded ? to : from);
  const auto new_fields = copy_fields(change == RowChange::kRemoved ? from : to);
  const auto shown = [](std::string_view field) {
    return field == "\\N" ? "NULL" : fmt::format("'{}'", field);
  };
  const bool is_whole = change == RowChange::kAdded || change == RowChange::kRemoved;
  std::vector<std::string> parts;
  for (size_t i = 0; i < fields_shown(shape, change); ++i) {
    const std::string& name = shape.column(i).name;
    if (old_fields[i] != new_fields[i]) {
      parts.push_back(
          fmt::format("{}: {} -> {}", name, shown(old_fields[i]), shown(new_fields[i])));
    } else if (is_whole || i < shape.identifying) {
      parts.push_back(fmt::format("{} = {}", name, shown(new_fields[i])));
    }
  }
  return absl::StrJoin(parts, ", ");
}

// Rows are printed as they come, since there may be millions.
bool show_as_json(const Moment& from, const Moment& to, const compare::DiffOptions& options) {
  Json schema = Json::array();
  Json tables = Json::array();
  bool has_rows = false;
  const compare::DiffVisitor visitor{
      [&](const compare::SchemaChange& each) {
        schema.push_back({{"database", each.database},
                          {"change", change_name(each.change)},
                          {"kind", each.kind},
                          {"object", each.title},
                          {"details", each.details}});
      },
      [&](const std::string& database, const compare::Table& table, const compare::RowShape& shape,
          RowChange change, auto old_row, auto new_row) {
        const Json row{
            {"database", database},
            {"schema", table.schema},
            {"table", table.name},
            {"change", change_name(change)},
            {"before",
             change == RowChange::kAdded ? Json() : row_json(shape, shape.shared, old_row)},
            {"after", change == RowChange::kRemoved
                          ? Json()
                          : row_json(shape, shape.fields.size(), new_row)}};
        fmt::print("{}\n    {}", std::exchange(has_rows, true) ? "," : "{\n  \"rows\": [",
                   dump(row, -1));
      },
      [&](const std::string& database, const compare::Table& table,
          const compare::RowCounts& counts) {
        tables.push_back({{"database", database},
                          {"schema", table.schema},
                          {"table", table.name},
                          {"added", counts.added},
                          {"changed", counts.changed + counts.filled},
                          {"removed", counts.removed}});
      }};
  const bool differs = compare::diff(Client(), from, to, options, visitor);
  const char* opening = has_rows ? "\n  ]," : !options.lists_rows() ? "{" : "{\n  \"rows\": [],";
  fmt::print("{}{}\n", opening, dump({{"schema", schema}, {"tables", tables}}).substr(1));
  return differs;
}

bool show_as_text(const Moment& from, const Moment& to, const compare::DiffOptions& options) {
  std::vector<std::vector<std::string>> tables{
      {"DATABASE", "TABLE", "ADDED", "CHANGED", "REMOVED"}};
  std::string heading;
  const auto print = [&](const std::string& under, RowChange change, const std::string& text) {
    if (std::exchange(heading, under) != under) fmt::print("{}:\n", printable(under));
    fmt::print("{} {}\n", change_sign(change), printable(text));
  };
  const compare::DiffVisitor visitor{
      [&](const compare::SchemaChange& each) {
        print("Schema of " + each.database, each.change,
              each.title + (each.details.empty() ? "" : ": ") + absl::StrJoin(each.details, ", "));
      },
      [&](const std::string& database, const compare::Table& table, const compare::RowShape& shape,
          RowChange change, auto old_row, auto new_row) {
        print(fmt::format("Rows of {} in {}", table.title(), database), change,
              row_text(shape, change, old_row, new_row));
      },
      [&](const std::string& database, const compare::Table& table,
          const compare::RowCounts& counts) {
        tables.push_back(
            {printable(database), printable(table.title()), std::to_string(counts.added),
             std::to_string(counts.changed + counts.filled), std::to_string(counts.removed)});
      }};
  const bool differs = compare::diff(Client(), from, to, options, visitor);
  if (tables.size() > 1 && !heading.empty()) fmt::print("\n");
  if (tables.size() > 1) print_table(tables);
  if (!differs) fmt::print(stderr, "They are the same.\n");
  return differs;
}

}  // namespace

bool show_diff(const Moment& from, const Moment& to, const compare::DiffOptions& options,
               bool json) {
  return (json ? show_as_json : show_as_text)(from, to, options);
}

void apply_undo(const BranchRef& ref, const compare::UndoOptions& options,
                const std::string& conninfo) {
  const Client client;
  if (!conninfo.empty()) return compare::apply_undo(client, ref, options, std::nullopt, conninfo);
  if (client.describe(ref).writer() != v1::WRITER_COMPUTE) {
    throw Error(Code::kRefused, "varve does not run the server of {}", ref.text())
        .with_hint(
            "Say how to reach its database, as in --server 'host=db1 dbname=app user=postgres'.");
  }
  compare::apply_undo(client, ref, options, host::ensure_server(client, ref), "");
}

}  // namespace varve::cli
