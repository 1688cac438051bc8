#include "sidecar/compare/migration.h"

#include <absl/strings/str_join.h>

#include <list>

#include "common/error.h"
#include "sidecar/compare/sequences.h"
#include "sidecar/compare/statements.h"

namespace varve::compare {
namespace {

std::string listed(const std::vector<const Column*>& columns,
                   const std::function<std::string(const Column&)>& spell) {
  return absl::StrJoin(columns, ", ",
                       [&](std::string* out, const Column* each) { *out += spell(*each); });
}

// Whether a table that is made anew takes this column's values from the old one.
bool is_carried(const TableJob& job, const ColumnPair& column) {
  const bool is_in_both = column.from != nullptr && column.to != nullptr;
  return (job.keeps_rows ? is_in_both : column.keeps_values()) && !column.to->is_generated;
}

class MigrationWriter {
 public:
  MigrationWriter(Script& script, const Migration& migration)
      : script_(script),
        migration_(migration),
        comparison_(migration.comparison),
        ddl_(migration.ddl) {}

  MigrationOutcome write() {
    for (const TableJob& job : migration_.jobs) set_aside(job);
    script_.stream() << ddl_.before_rows();
    for (const TableJob& job : migration_.jobs) {
      if (is_set_early(job)) set_sequence(job);
      stage(job);
    }
    for (RowScript& each : rows_) each.find_conflicts();
    script_.add("\nCALL pg_temp.varve_report_conflicts({});\n",
                migration_.on_conflict != OnConflict::kStop);
    for (RowScript& each : rows_) each.apply();
    script_.stream() << after_rows_ << "CALL pg_temp.varve_catch_up();\n" << ddl_.after_rows();
    for (RowScript& each : rows_) each.check_keys();
    for (const std::string& key : ddl_.made_views()) refresh(key);
    script_.stream() << refreshes_;
    // Last, since a rollback would not take these back.
    for (const TableJob& job : migration_.jobs) {
      if (!is_set_early(job)) set_sequence(job);
    }
    for (const auto& [oid, column] : sequences_of_restored_rows_) catch_up_sequence(oid, column);
    return outcome_;
  }

 private:
  bool is_dropped(const TableJob& job) const {
    return job.now != nullptr && ddl_.drops(job.now->key());
  }
  bool is_made(const TableJob& job) const {
    return job.pair->to != nullptr && ddl_.makes(job.pair->to->key());
  }

  // A sequence that is made before the rows, which may draw their defaults from it.
  bool is_set_early(const TableJob& job) const {
    const Object* made =
        is_made(job) ? comparison_.to().schema().find(job.pair->to->key()) : nullptr;
    return made != nullptr && !is_identity_sequence(*made);
  }

  // What is about to be dropped must hold nothing that was written since.
  void guard(const TableJob& job, const std::string& what, const std::string& value,
             const std::string& filter) {
    if (!migration_.is_undo || migration_.on_conflict == OnConflict::kOverwrite) return;
    const std::string digest = fmt::format(
        "SELECT count(*) || ' ' || coalesce(sum(hashtextextended(ROW({})::text, 0)), 0) FROM ONLY "
        "{} t "
        "WHERE {}",
        value, job.now->sql_name, filter);
    script_.add(
        "LOCK TABLE ONLY {};\nINSERT INTO pg_temp.varve_conflicts SELECT {}, false\n  WHERE ({}) "
        "<> {};\n",
        job.now->sql_name, literal(what + ", which is to be dropped"), digest,
        literal(comparison_.from().session().value(digest)));
  }

  void guard_losses(const TableJob& job) {
    const TablePair& pair = *job.pair;
    if (pair.to == nullptr) return guard(job, "table " + job.now->title(), "t.*", "true");
    for (const ColumnPair& each : pair.columns) {
      if (each.from == nullptr || each.from->is_generated || each.keeps_values()) continue;
      const std::string value = "t." + each.from->sql_name;
      // A new row that has only the default loses nothing.
      guard(job, fmt::format("column {} of {}", each.from->name, job.now->title()), value,
            each.to != nullptr
                ? "true"
                : fmt::format(
                      "num_nulls({0}) = 0 AND format('%s', {0}) COLLATE \"C\" IS DISTINCT FROM {1}",
                      value, literal(each.from->missing_value)));
    }
  }

  // A table that is made anew keeps its rows as text, since their types may be made anew too.
  void set_aside(const TableJob& job) {
    if (job.now == nullptr) return;
    if (job.now->kind == 'r' && (is_dropped(job) || ddl_.alters(job.now->key()))) guard_losses(job);
    if (!is_dropped(job) || job.pair->to == nullptr ||
        (job.now->kind != 'r' && job.now->kind != 'S'))
      return;
    std::vector<std::string> values;
    for (const ColumnPair& each : job.pair->columns) {
      if (is_carried(job, each)) {
        values.push_back(
            fmt::format("CASE num_nulls(t.{0}) WHEN 0 THEN format('%s', t.{0}) END AS {1}",
                        each.from->sql_name, each.to->sql_name));
      }
    }
    if (job.now->kind == 'S') values = {"last_value", "is_called"};
    if (job.now->kind == 'r') script_.add("LOCK TABLE ONLY {};\n", job.now->sql_name);
    script_.add("CREATE TEMP TABLE {} ON COMMIT DROP AS SELECT {}\n  FROM ONLY {} t;\n",
                kept_[job.pair] = script_.new_name("kept"), absl::StrJoin(values, ",\n  "),
                job.now->sql_name);
  }

  void load(const Table& table) {
    std::vector<const Column*> columns;
    for (const Column& each : table.columns) {
      if (!each.is_generated) columns.push_back(&each);
    }
    const compute::Connection& session = comparison_.to().session();
    session.begin_copy(fmt::format("COPY (SELECT {} FROM ONLY {}) TO STDOUT",
                                   listed(columns, &Column::sql_name), table.sql_name));
    script_.add("COPY {} {} FROM stdin;\n", table.sql_name, column_list(columns));
    for (std::string line; session.next_line(line); ++outcome_.counts.added)
      script_.stream() << line << '\n';
    script_.add("\\.\n");
  }

  // They are read as a row's text, since a cast would cut what is too long without a word.
  void put_back(const TableJob& job) {
    std::vector<const Column*> columns;
    for (const ColumnPair& each : job.pair->columns) {
      if (is_carried(job, each)) columns.push_back(each.to);
    }
    after_rows_ += fmt::format(
        "CREATE TEMP TABLE {0} ON COMMIT DROP AS SELECT {1} FROM ONLY {2} LIMIT 0;\n"
        "INSERT INTO {2} {3} OVERRIDING SYSTEM VALUE\n"
        "  SELECT (whole).* FROM (SELECT ROW(t.*)::text::{0} AS whole FROM {4} t OFFSET 0) rows;\n",
        script_.new_name("shape"), listed(columns, &Column::sql_name), job.pair->to->sql_name,
        column_list(columns), kept_.at(job.pair));
  }

  // Its rows are put right in a table that has no constraints, and only then loaded.
  std::string rebuild(const TablePair& pair, const RowShape& shape, const RowTarget& target) {
    std::string draft = script_.new_name("rebuilt");
    std::vector<std::string> values;
    values.reserve(shape.fields.size());
    for (size_t i = 0; i < shape.fields.size(); ++i) {
      values.push_back(i < shape.shared
                           ? fmt::format("t.{}::{}", shape.column(i).sql_name, shape.column(i).type)
                           : literal(shape.fills[i - shape.shared]));
    }
    const auto loose = [](const Column& each) {
      return unconstrained("t." + each.sql_name) + " AS " + each.sql_name;
    };
    script_.add(
        "CREATE TEMP TABLE {0} ON COMMIT DROP AS SELECT {1}\n  FROM ONLY {2} t LIMIT 0;\n"
        "INSERT INTO {0} SELECT {3} FROM {4} t;\nANALYZE {0};\n",
        draft, listed(target.fields, loose), pair.to->sql_name, absl::StrJoin(values, ", "),
        kept_.at(&pair));
    return draft;
  }

  // For a table that the DDL leaves alone, which may have been altered since.
  std::pair<RowShape, RowTarget> as_it_is_now(const TableJob& job) {
    RowTarget target{job.now->sql_name, job.now->title()};
    std::map<const Column*, const Column*> successors;
    std::set<const Column*> gone;
    bool has_same_key = true;
    for (const auto& [then, now] :
         pair_columns(job.pair->from, job.now, job.pair->from->oid == job.now->oid)) {
      if (then != nullptr && (now == nullptr || now->is_generated)) gone.insert(then);
      if (then == nullptr && !now->is_generated) target.others.push_back(now);
      if (then != nullptr && now != nullptr && then->type != now->type)
        retyped_[job.pair] = now->name;
      if ((then != nullptr && !then->equality.empty()) !=
          (now != nullptr && !now->equality.empty()))
        has_same_key = false;
      successors[then] = now;
    }
    const RowShape shape = RowShape::of(*job.pair, &ColumnPair::keeps_values, gone, has_same_key);
    for (const ColumnPair& each : shape.fields) target.fields.push_back(successors.at(each.from));
    return {shape, target};
  }

  void stage_rows(const TableJob& job) {
    const TablePair& pair = *job.pair;
    RowShape shape = RowShape::of(pair, &ColumnPair::keeps_values);
    RowTarget target{pair.to->sql_name, pair.to->title()};
    for (size_t i = 0; i < shape.fields.size(); ++i) target.fields.push_back(&shape.column(i));
    if (is_made(job)) {
      target.table = rebuild(pair, shape, target);
    } else if (job.now != nullptr && !ddl_.alters(job.now->key())) {
      if (!pair.keeps_all_values())
        throw Error(Code::kRefused, "table {} has been altered since", job.now->title());
      std::tie(shape, target) = as_it_is_now(job);
    }
    for (size_t i = shape.shared; migration_.is_undo && i < shape.fields.size(); ++i) {
      if (const Column& each = shape.column(i); each.is_required && !each.default_value.empty()) {
        after_rows_ += fmt::format("UPDATE ONLY {0} SET {1} = {2} WHERE num_nulls({1}) = 1;\n",
                                   target.table, each.sql_name, each.default_value);
      }
    }
    if (is_made(job)) {
      after_rows_ += fmt::format("INSERT INTO {} {} SELECT * FROM {};\n", pair.to->sql_name,
                                 column_list(target.fields), target.table);
    }
    target.has_foreign_keys = job.now == nullptr || job.now->has_foreign_keys;
    RowScript& rows = rows_.emplace_back(script_, shape, target, migration_.on_conflict);
    const auto streamed = migration_.may_stream ? rows.stream(comparison_, pair) : std::nullopt;
    const RowCounts counts = streamed ? *streamed : rows.stage(comparison_, pair, job.updates);
    outcome_.counts.add(counts);
    if (counts.any() && migration_.is_undo) remark_on(job, shape, counts);
    if (counts.added > 0 && migration_.is_undo)
      sequences_of_restored_rows_.merge(sequences_of(comparison_.to(), *pair.to));
  }

  void remark_on(const TableJob& job, const RowShape& shape, const RowCounts& counts) {
    if (job.now == nullptr)
      throw Error(Code::kRefused, "table {} has been dropped since", job.pair->from->title());
    if (retyped_.contains(job.pair) && migration_.on_conflict == OnConflict::kStop) {
      throw Error(Code::kRefused, "the type of column {} of {} has changed since",
                  retyped_[job.pair], job.now->title())
          .with_hint("If its old values are right as they were, give --on-conflict skip.");
    }
    if (!shape.has_key && counts.added > 0) {
      outcome_.remarks.push_back(job.now->title() +
                                 " has no key, so to undo this twice would insert its rows twice.");
    }
    for (const ColumnPair& each : job.pair->columns) {
      if (each.keeps_values() && !each.to->is_generated &&
          std::ranges::count(shape.fields, each.to, &ColumnPair::to) == 0) {
        outcome_.remarks.push_back(
            fmt::format("Its column {} has been dropped from {} since, and is left out.",
                        each.to->name, job.now->title()));
      }
    }
  }

  void stage(const TableJob& job) {
    const TablePair& pair = *job.pair;
    if (pair.to == nullptr || (pair.to->kind != 'r' && pair.to->kind != 'm')) return;
    if (pair.to->kind == 'm') return note_view(job);
    if (job.keeps_rows && kept_.contains(&pair)) return put_back(job);
    if (is_made(job) && !pair.is_logged())
      outcome_.remarks.push_back(pair.to->title() + " is unlogged, so its rows have no history.");
    if (is_made(job) && !kept_.contains(&pair)) return load(*pair.to);
    if (pair.from != nullptr) stage_rows(job);
  }

  void note_view(const TableJob& job) {
    const TablePair& pair = *job.pair;
    const auto ignore = [](RowChange, auto, auto) {};
    if (is_made(job) || job.now == nullptr ||
        (pair.from->is_populated == pair.to->is_populated &&
         !compare_rows(comparison_, pair, RowShape::of(pair, &ColumnPair::keeps_values), ignore)
              .any()))
      return;
    outcome_.remarks.push_back(fmt::format(
        "The rows of materialized view {} cannot be set, so it is refreshed.", job.now->title()));
    refreshes_ += fmt::format("REFRESH MATERIALIZED VIEW {} WITH {}DATA;\n", job.now->sql_name,
                              pair.to->is_populated ? "" : "NO ");
    outcome_.changes_views_or_sequences = true;
  }

  void refresh(const std::string& key) {
    const Table* view = comparison_.to().table(key);
    if (view == nullptr) view = migration_.now.table(key);  // It was made since.
    if (view != nullptr && view->is_populated)
      script_.add("REFRESH MATERIALIZED VIEW {};\n", view->sql_name);
  }

  // An undo takes no sequence back, since others may have drawn from it.
  void set_sequence(const TableJob& job) {
    const TablePair& pair = *job.pair;
    if (pair.to == nullptr || pair.to->kind != 'S' || (job.now == nullptr && !is_made(job))) return;
    const std::string name = is_made(job) ? pair.to->sql_name : job.now->sql_name;
    const auto set = [&](const std::string& state, const std::string& rest) {
      script_.add("SELECT setval({}, {}){} \\gset\n", literal(name), state, rest);
    };
    if ((migration_.is_undo || job.keeps_rows) && kept_.contains(&pair))
      set("last_value, is_called", " FROM " + kept_[&pair]);
    if (job.keeps_rows) return;
    if (migration_.is_undo && pair.from != nullptr && pair.from->file == pair.to->file) return;
    const SequenceState state(comparison_.to(), *pair.to);
    if (!is_made(job) && state == SequenceState(comparison_.from(), *pair.from)) return;
    if (!migration_.is_undo || job.now == nullptr) {
      set(state.as_arguments(), "");
    } else if (is_made(job) || !SequenceState(migration_.now, *job.now).is_beyond(state)) {
      script_.stream() << state.advance_statement(name);
    } else {
      return outcome_.remarks.push_back(fmt::format(
          "Sequence {} is not taken back, since others may have drawn from it.", job.now->title()));
    }
    outcome_.changes_views_or_sequences = true;
  }

  // One that setval has taken back would give out the values of rows that come back.
  void catch_up_sequence(uint32_t oid, const std::optional<IndexedColumn>& column) {
    const Table* then = comparison_.to().table(oid);
    const Table* now = migration_.now.table(oid);
    if (then == nullptr || now == nullptr || ddl_.drops(now->key()) || ddl_.alters(now->key()))
      return;
    const SequenceState past(comparison_.to(), *then);
    const SequenceState live(migration_.now, *now);
    bool moves = live.was_taken_back_from(past);
    if (moves) script_.stream() << past.advance_statement(now->sql_name);
    // Past servers and copies read up to 32 values ahead, so the script decides as it runs.
    const auto range = [&] { return migration_.range_of_sequence(then->file); };
    if (const auto after =
            column ? past.after_values(comparison_.to(), *column, range) : std::nullopt) {
      script_.stream() << after->advance_statement(now->sql_name);
      moves |= after->is_beyond(live);
    }
    std::string remark = fmt::format("Sequence {} is moved on to where it was.", now->title());
    if (moves && std::ranges::count(outcome_.remarks, remark) == 0)
      outcome_.remarks.push_back(std::move(remark));
  }

  Script& script_;
  const Migration& migration_;
  const Comparison& comparison_;
  const SchemaScript& ddl_;
  std::map<const TablePair*, std::string> kept_;
  std::map<const TablePair*, std::string> retyped_;  // Since the first side.
  SequenceUses sequences_of_restored_rows_;
  std::list<RowScript> rows_;
  std::string after_rows_;
  std::string refreshes_;
  MigrationOutcome outcome_;
};

}  // namespace

MigrationOutcome write_migration(Script& script, const Migration& migration) {
  return MigrationWriter(script, migration).write();
}

}  // namespace varve::compare
