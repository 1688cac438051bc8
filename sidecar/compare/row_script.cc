#include "sidecar/compare/row_script.h"

#include <absl/strings/str_join.h>

#include "common/text.h"

namespace varve::compare {
namespace {

// Beyond this, it is left to the key's index to name a row that is in the way.
constexpr uint64_t kMostInsertsLookedUp = 10'000;

std::string nulls(size_t count) {
  std::string fields;
  while (count-- > 0) fields += "\\N\t";
  return fields;
}

}  // namespace

std::string unconstrained(const std::string& column) {
  return fmt::format("CASE WHEN false THEN {} END", column);
}

std::string column_list(const std::vector<const Column*>& columns) {
  const auto name = [](std::string* out, const Column* column) { *out += column->sql_name; };
  return columns.empty() ? "" : fmt::format("({})", absl::StrJoin(columns, ", ", name));
}

RowScript::RowScript(Script& script, RowShape shape, RowTarget target, OnConflict on_conflict)
    : script_(script),
      shape_(std::move(shape)),
      target_(std::move(target)),
      on_conflict_(on_conflict) {}

std::string RowScript::each_field(size_t count, std::string_view format,
                                  const char* separator) const {
  std::vector<std::string> parts;
  parts.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    parts.push_back(fmt::format(fmt::runtime(format), target_.fields[i]->sql_name, i + 1,
                                shape_.column(i).equality));
  }
  return absl::StrJoin(parts, separator);
}

std::string RowScript::matches(const char* staged) const {
  if (!shape_.has_key) return fmt::format("t.ctid = {}.place", staged);
  return each_field(shape_.identifying, fmt::format("t.{{0}} {{2}} {}.o{{1}}", staged), " AND ");
}

// Values are compared as the text of a row, since not every type has equality, and equal values can
// differ. A filled row has only got back a column, whatever has become of it since.
std::string RowScript::is_conflict() const {
  std::string in_the_way = "t.ctid IS NOT NULL";
  if (shape_.has_key && counts_.removed > 0) {
    in_the_way += fmt::format(" AND NOT EXISTS (SELECT FROM {} other WHERE other.op = '-' AND {})",
                              staged_, matches("other"));
  }
  std::string loses_newer;
  for (const Column* each : target_.others) {
    loses_newer += fmt::format("\n    OR s.op = '-' AND ROW(t.{})::text <> ROW({}::text)::text",
                               each->sql_name, literal(each->missing_value));
  }
  return fmt::format(
      "CASE s.op WHEN '+' THEN {} WHEN 'f' THEN {}\n"
      "    ELSE t.ctid IS NULL OR ROW({})::text <> ROW({})::text{} END",
      in_the_way, shape_.has_key ? "false" : "t.ctid IS NULL", each_field(shape_.shared, "t.{0}"),
      each_field(shape_.shared, "s.o{1}"), loses_newer);
}

// Half of an update must not be left alone, nor a row without the value that it had in another
// type.
std::string RowScript::unskippable() const {
  const bool retypes =
      std::any_of(shape_.fields.begin() + static_cast<ptrdiff_t>(shape_.shared),
                  shape_.fields.end(), [](const ColumnPair& each) { return each.from != nullptr; });
  std::vector<std::string> kinds;
  if (may_have_halves_) kinds = {"+", "-"};
  if (may_have_merged_halves_) kinds = {"+", "-", "~"};
  if (retypes) kinds.emplace_back("f");
  return fmt::format("'{{{}}}'", absl::StrJoin(kinds, ","));
}

// Staging would double the work, and serves only to find conflicts and to check foreign keys.
bool RowScript::can_copy_in(uint64_t added_rows) const {
  return added_rows > kMostInsertsLookedUp && !target_.has_foreign_keys &&
         !target_.fields.empty() && (on_conflict_ == OnConflict::kStop || !shape_.has_key);
}

void RowScript::begin_rows() {
  staged_ = script_.new_name("rows");
  const size_t count = shape_.fields.size();
  script_.add("\n-- {}\n", printable(target_.title));
  script_.add("CALL pg_temp.varve_prepare({});\n", literal(target_.table));
  if (copies_in_)
    return script_.add("COPY {} {} FROM stdin;\n", target_.table, column_list(target_.fields));
  script_.add(
      "CREATE TEMP TABLE {} ON COMMIT DROP AS SELECT NULL::\"char\" AS op,\n  {}\n  {}\n"
      "  NULL::tid AS place FROM ONLY {} t LIMIT 0;\nCOPY {} FROM stdin;\n",
      staged_, each_field(count, unconstrained("t.{0}") + " AS o{1},", " "),
      each_field(count, unconstrained("t.{0}") + " AS n{1},", " "), target_.table, staged_);
}

RowCounts RowScript::stage(const Comparison& comparison, const TablePair& pair,
                           RowUpdates updates) {
  const size_t key_size = shape_.has_key ? shape_.identifying : 0;
  const std::string no_row = nulls(shape_.fields.size());
  const std::string after_key = nulls(shape_.fields.size() - key_size);
  std::ostream& out = script_.stream();
  const auto write = [&](RowChange change, std::string_view from, std::string_view to) {
    if (staged_.empty()) begin_rows();
    if (copies_in_) {
      out << to.substr(0, to.size() - 1) << '\n';
      return;
    }
    out << static_cast<char>(change) << '\t' << from;
    if (change == RowChange::kAdded) out << first_fields(to, key_size) << after_key;
    out << (change == RowChange::kRemoved ? no_row : to) << "\\N\n";
  };
  counts_ = compare_rows(comparison, pair, shape_, write,
                         [&](uint64_t rows) { copies_in_ = can_copy_in(rows); });
  if (counts_.any()) script_.add("\\.\n");
  if (!counts_.any() || copies_in_) return counts_;
  // An update of what identifies a row, or of its partition, is staged as a removal and an
  // addition. Either may merge with another row of that key, into a change.
  may_have_halves_ = counts_.added > 0 && counts_.removed > 0 && updates.count > counts_.changed;
  may_have_merged_halves_ = updates.has_moves || (shape_.has_key && updates.may_have_new_keys &&
                                                  counts_.added + counts_.removed > 0);
  script_.add("ANALYZE {} (op);\n", staged_);
  if (!shape_.has_key && counts_.removed + counts_.filled > 0) find_places();
  return counts_;
}

std::optional<RowCounts> RowScript::stream(const Comparison& comparison, const TablePair& pair) {
  const uint64_t rows = known_additions(comparison, pair);
  if (!can_copy_in(rows)) return std::nullopt;
  copies_in_ = true;
  begin_rows();
  script_.add_later([&comparison, &pair, shape = shape_](const io::TextSink& out) {
    compare_rows(comparison, pair, shape, [&](RowChange, std::string_view, std::string_view row) {
      out(row.substr(0, row.size() - 1));
      out("\n");
    });
  });
  script_.add("\\.\n");
  return counts_ = {.added = rows};
}

// Of several equal rows, each staged one gets its own.
void RowScript::find_places() {
  const std::string staged = fmt::format("ROW({})::text", each_field(shape_.shared, "o{1}"));
  const std::string stored = fmt::format("ROW({})::text", each_field(shape_.shared, "t.{0}"));
  script_.add(
      "WITH wanted AS (SELECT ctid AS own, {2} AS contents,\n"
      "    row_number() OVER (PARTITION BY {2}) AS copy FROM {0} WHERE op <> '+'),\n"
      "  found AS (SELECT t.ctid AS place, {3} AS contents,\n"
      "    row_number() OVER (PARTITION BY {3}) AS copy\n"
      "    FROM ONLY {1} t WHERE {3} IN (SELECT contents FROM wanted))\n"
      "UPDATE {0} s SET place = found.place FROM wanted JOIN found USING (contents, copy)\n"
      "  WHERE s.ctid = own;\n",
      staged_, target_.table, staged, stored);
}

void RowScript::find_conflicts() {
  const bool looks_up_inserts = shape_.has_key && (on_conflict_ == OnConflict::kSkip ||
                                                   counts_.added <= kMostInsertsLookedUp);
  const uint64_t rows =
      counts_.removed + counts_.changed + counts_.filled + (looks_up_inserts ? counts_.added : 0);
  const bool overwrites = on_conflict_ == OnConflict::kOverwrite;
  // Overwriting cannot find a changed row that has no key.
  if (rows == 0 || (overwrites && shape_.has_key)) return;
  const std::string names = each_field(shape_.identifying, "{0}");
  script_.add(
      "INSERT INTO pg_temp.varve_conflicts SELECT {} || left(ROW({})::text, 200),\n  s.op <> ALL "
      "({}::\"char\"[])\n"
      "  FROM {} s LEFT JOIN ONLY {} t ON {}\n  WHERE {}{};\n",
      literal(fmt::format("{} ({})=", target_.title, names)),
      each_field(shape_.identifying, "s.o{1}"), unskippable(), staged_, target_.table, matches(),
      looks_up_inserts ? "" : "s.op <> '+' AND ", is_conflict());
}

// Out and in again, since an update would trip over unique values that two rows trade. Only the
// columns that differ are set.
void RowScript::replace_changed_rows() {
  const std::string value = fmt::format(
      "CASE WHEN ROW(s.o{{1}})::text <> ROW(s.n{{1}})::text{}\n"
      "      THEN s.n{{1}} ELSE t.{{0}} END AS {{0}}",
      on_conflict_ == OnConflict::kSkip ? " AND ROW(t.{0})::text = ROW(s.o{1})::text" : "");
  std::string values = each_field(shape_.fields.size(), value, ",\n    ");
  std::vector<const Column*> columns = target_.fields;
  for (const Column* other : target_.others)
    values += ", t." + columns.emplace_back(other)->sql_name;
  const std::string moved = script_.new_name("changed");
  script_.add(
      "CREATE TEMP TABLE {0} ON COMMIT DROP AS WITH gone AS (\n"
      "  DELETE FROM ONLY {1} t USING {2} s WHERE s.op IN ('~', 'f') AND {3} RETURNING\n    {4})\n"
      "  TABLE gone;\nINSERT INTO {1} {5} OVERRIDING SYSTEM VALUE TABLE {0};\n",
      moved, target_.table, staged_, matches(), values, column_list(columns));
}

void RowScript::apply() {
  if (!counts_.any() || copies_in_) return;
  const bool overwrites = on_conflict_ == OnConflict::kOverwrite && shape_.has_key;
  if (overwrites) {
    script_.add(
        "UPDATE {} s SET op = '+' WHERE op = '~' AND NOT EXISTS (SELECT FROM ONLY {} t WHERE "
        "{});\n",
        staged_, target_.table, matches());
  } else if (on_conflict_ == OnConflict::kSkip) {
    script_.add("DELETE FROM {} s USING ONLY {} t WHERE s.op IN ('+', '-') AND {} AND\n  {};\n",
                staged_, target_.table, matches(), is_conflict());
  }
  if (counts_.removed > 0 || overwrites) {
    script_.add("DELETE FROM ONLY {} t USING {} s WHERE s.op IN ({}) AND {};\n", target_.table,
                staged_, overwrites ? "'-', '+'" : "'-'", matches());
  }
  if (counts_.changed + counts_.filled > 0) replace_changed_rows();
  if (counts_.added > 0 || overwrites) {
    script_.add("INSERT INTO {} {} {}\n  SELECT {} FROM {} WHERE op = '+';\n", target_.table,
                column_list(target_.fields),
                target_.fields.empty() ? "" : "OVERRIDING SYSTEM VALUE", all_fields("n{1}"),
                staged_);
  }
}

void RowScript::check_keys() {
  if (!counts_.any()) return;
  // It may get a key before the script runs.
  if (copies_in_)
    return script_.add("CALL pg_temp.varve_check_keys({}, NULL, NULL);\n", literal(target_.table));
  std::vector<std::string> names;
  // Otherwise a row may now be partly as it was staged, and partly not.
  for (size_t i = 0; on_conflict_ == OnConflict::kStop && i < target_.fields.size(); ++i)
    names.push_back(literal(target_.fields[i]->name));
  script_.add("CALL pg_temp.varve_check_keys({}, '{}', ARRAY[{}]::name[]);\n",
              literal(target_.table), staged_, absl::StrJoin(names, ", "));
}

}  // namespace varve::compare
