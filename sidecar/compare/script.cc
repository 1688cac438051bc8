#include "sidecar/compare/script.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/error.h"
#include "common/text.h"

namespace varve::compare {
namespace {

// With the role "replica", no trigger or rule fires, and so no foreign key acts or is checked.
constexpr std::array kScriptSettings{"session_replication_role = replica",
                                     "check_function_bodies = off",
                                     "default_tablespace = ''",
                                     "default_table_access_method = heap",
                                     "statement_timeout = 0",
                                     "idle_in_transaction_session_timeout = 0",
                                     "client_min_messages = warning",
                                     "jit = off"};

constexpr const char* kHelpers = R"sql(SET CONSTRAINTS ALL IMMEDIATE;
CREATE TEMPORARY TABLE varve_conflicts (what text, can_skip boolean) ON COMMIT DROP;
CREATE TEMPORARY TABLE varve_afterwards (statement text) ON COMMIT DROP;

CREATE PROCEDURE pg_temp.varve_report_conflicts(skips boolean) LANGUAGE plpgsql AS $$
DECLARE
  total bigint := (SELECT count(*) FROM pg_temp.varve_conflicts);
  named text := (SELECT string_agg(what, E'\n') FROM (
    SELECT what FROM pg_temp.varve_conflicts ORDER BY can_skip, what LIMIT 50) first);
BEGIN
  IF EXISTS (SELECT FROM pg_temp.varve_conflicts WHERE NOT (skips AND can_skip)) THEN
    RAISE 'written since, and so in conflict: %', total USING DETAIL = named,
      HINT = CASE WHEN skips THEN 'To leave the first of these as it is would lose or double data.'
        ELSE 'varve undo takes --on-conflict skip or --on-conflict overwrite.' END;
  ELSIF total > 0 THEN
    RAISE WARNING 'written since, and so left wholly or in part: %', total USING DETAIL = named;
  END IF;
  TRUNCATE pg_temp.varve_conflicts;
END $$;

-- Turns off what would fire even for a replica, and turns on the checks of deferrable constraints.
CREATE PROCEDURE pg_temp.varve_prepare(changed regclass) LANGUAGE plpgsql AS $$
DECLARE item record;
BEGIN
  EXECUTE format('LOCK TABLE ONLY %s IN EXCLUSIVE MODE', changed);
  FOR item IN
    SELECT 'TRIGGER ' || quote_ident(tgname) AS name, tgenabled AS state FROM pg_trigger
    WHERE tgrelid = changed AND
      (tgenabled IN ('A', 'R') AND NOT tgisinternal OR
       tgenabled = 'O' AND tgfoid = 'unique_key_recheck'::regproc)
    UNION ALL SELECT 'RULE ' || quote_ident(rulename), ev_enabled FROM pg_rewrite
    WHERE ev_class = changed AND ev_enabled IN ('A', 'R')
  LOOP
    EXECUTE format('ALTER TABLE ONLY %s %s %s', changed,
      CASE item.state WHEN 'O' THEN 'ENABLE ALWAYS' ELSE 'DISABLE' END, item.name);
    INSERT INTO pg_temp.varve_afterwards VALUES (format('ALTER TABLE ONLY %s ENABLE %s %s', changed,
      CASE item.state WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, item.name));
  END LOOP;
END $$;

CREATE PROCEDURE pg_temp.varve_catch_up() LANGUAGE plpgsql AS $$
DECLARE pending text;
BEGIN
  FOR pending IN DELETE FROM pg_temp.varve_afterwards RETURNING statement LOOP
    EXECUTE pending;
  END LOOP;
END $$;

-- Checks the foreign keys from and to a table: just for the staged rows, if their columns suffice.
-- With no staged table, rows have only been added.
CREATE PROCEDURE pg_temp.varve_check_keys(changed regclass, staged text, fields name[])
LANGUAGE plpgsql AS $$
DECLARE fk record; suspects text; orphan text;
BEGIN
  FOR fk IN
    SELECT conname, is_child, conrelid::regclass AS child, confrelid::regclass AS parent,
      (SELECT CASE relkind WHEN 'r' THEN 'ONLY' END FROM pg_class WHERE oid = conrelid) AS only_child,
      (SELECT CASE relkind WHEN 'r' THEN 'ONLY' END FROM pg_class WHERE oid = confrelid) AS only_parent,
      bool_and(field IS NOT NULL) AS is_staged,
      string_agg(format('c.%I', c.attname), ', ') AS columns,
      string_agg(format('p.%I %s c.%I', p.attname, equals, c.attname), ' AND ') AS in_parent,
      string_agg(format('s.o%s %s c.%I', field, equals, c.attname), ' AND ') AS in_staged,
      string_agg(format('n%s AS %I', field, c.attname), ', ') AS new_values,
      string_agg(format('ROW(o%1$s)::text <> ROW(n%1$s)::text', field), ' OR ') AS differs
    FROM pg_constraint k, unnest(ARRAY[true, false]) is_child,
      unnest(conkey, confkey, conpfeqop) pair (child, parent, operator), pg_attribute c, pg_attribute p,
      array_position(fields, CASE WHEN is_child THEN c.attname ELSE p.attname END) field,
      LATERAL (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
               FROM pg_operator WHERE oid = operator) o (equals)
    WHERE contype = 'f' AND conparentid = 0
      AND CASE WHEN is_child THEN convalidated ELSE staged IS NOT NULL END
      AND to_jsonb(k) ->> 'conenforced' IS DISTINCT FROM 'false'
      AND CASE WHEN is_child THEN conrelid ELSE confrelid END IN
        (SELECT changed UNION SELECT pg_partition_ancestors(changed))
      AND (c.attrelid, c.attnum, p.attrelid, p.attnum) = (conrelid, child, confrelid, parent)
    GROUP BY k.oid, conname, conrelid, confrelid, is_child
  LOOP
    EXECUTE format('LOCK TABLE %s, %s IN SHARE MODE', fk.child, fk.parent);
    suspects := CASE
      WHEN NOT fk.is_staged THEN format('%s %s', fk.only_child, fk.child)
      WHEN fk.is_child THEN format($q$(SELECT %s FROM %s WHERE op = '+' OR op <> '-' AND (%s))$q$,
        fk.new_values, staged, fk.differs)
      ELSE format($q$(SELECT %s FROM %s %s c WHERE EXISTS (SELECT FROM %s s WHERE (%s) AND %s))$q$,
        fk.columns, fk.only_child, fk.child, staged, fk.differs, fk.in_staged) END;
    EXECUTE format('SELECT min(ROW(%1$s)::text) FROM %2$s c WHERE ROW(%1$s) IS NOT NULL AND '
      'NOT EXISTS (SELECT FROM %3$s %4$s p WHERE %5$s)',
      fk.columns, suspects, fk.only_parent, fk.parent, fk.in_parent) INTO orphan;
    IF orphan IS NOT NULL THEN
      RAISE 'foreign key "%" would not hold: % refers to %, which % lacks',
        fk.conname, fk.child, orphan, fk.parent USING ERRCODE = 'foreign_key_violation';
    END IF;
  END LOOP;
END $$;
)sql";

constexpr const char* kEnding =
    "\nDROP PROCEDURE pg_temp.varve_report_conflicts, pg_temp.varve_prepare, "
    "pg_temp.varve_catch_up,\n"
    "  pg_temp.varve_check_keys;\nCOMMIT;\n";

// Without psql's name for its input, and where in our procedures it happened.
std::string without_places(const std::string& said) {
  std::string text;
  for (const auto each : absl::StrSplit(said, '\n')) {
    std::string line(each);
    if (line.starts_with("CONTEXT:  PL/pgSQL function")) continue;
    if (line.starts_with("psql:<stdin>")) line.erase(0, line.find(": ") + 2);
    text += (text.empty() ? "" : "\n") + printable(line);
  }
  return text;
}

void copy_file_to(const fs::path& path, const io::TextSink& out) {
  const PlainFile file(path, O_RDONLY);
  std::string chunk(64 << 10, '\0');
  for (uint64_t offset = 0, size = chunk.size(); size == chunk.size(); offset += size) {
    size = file.read_some(offset, chunk);
    out({chunk.data(), size});
  }
}

}  // namespace

std::string literal(const std::optional<std::string>& value) {
  return value ? '\'' + absl::StrReplaceAll(*value, {{"'", "''"}}) + '\'' : "NULL";
}

std::string identifier(const std::string& name) {
  return '"' + absl::StrReplaceAll(name, {{"\"", "\"\""}}) + '"';
}

Script::Script(const Snapshot& database, const std::string& title) {
  end_part();
  add("-- {}\n\\set ON_ERROR_STOP on\nBEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;\n",
      printable(title));
  add("SET LOCAL client_encoding = {};\n", literal(database.encoding()));
  for (const char* setting : compute::kExactSettings) add("SET LOCAL {};\n", setting);
  for (const char* setting : kScriptSettings) add("SET LOCAL {};\n", setting);
  const std::string name = literal(database.session().value("SELECT current_database()"));
  add("DO {};\n{}",
      literal(fmt::format("BEGIN IF current_database() <> {0} THEN\n  RAISE 'this script is for "
                          "database \"%\", not \"%\"', {0}, current_database();\nEND IF; END",
                          name)),
      kHelpers);
  end_part();
  file_ << kEnding;
  end_part();
}

void Script::end_part() {
  if (file_.is_open()) file_.close();
  if (!file_) throw Error::system("could not write in \"{}\"", scratch_.path().native());
  const fs::path path = scratch_.path() / std::to_string(parts_.size());
  file_.open(path);
  parts_.emplace_back([path](const io::TextSink& out) { copy_file_to(path, out); });
}

void Script::add_later(Writer write) {
  parts_.push_back(std::move(write));
  end_part();
}

void Script::write_parts(size_t first, const io::TextSink& out) {
  end_part();
  parts_[0](out);
  for (size_t i = first; i < parts_.size(); ++i) parts_[i](out);
  parts_[1](out);
}

void Script::print(std::ostream& out) {
  write_parts(2, [&](std::string_view text) { out << text; });
  if (!out.flush()) throw Error::system("could not write the script");
}

std::string Script::run_parts(size_t first, const fs::path& psql, const std::string& server) {
  // With no terminal, psql would take the script's first line for a password.
  const char* flags = ::isatty(STDIN_FILENO) != 0 ? "-Xq" : "-Xqw";
  const io::Outcome outcome =
      io::run_fed({psql, flags, "-o", "/dev/null", "-vON_ERROR_STOP=1", "-f", "-", "-d", server},
                  [&](const io::TextSink& out) { write_parts(first, out); });
  if (outcome.status != 0) throw Error(Code::kRefused, "{}", without_places(outcome.errors));
  return without_places(outcome.errors);
}

std::string Script::rehearse(const fs::path& psql, const std::string& server) {
  std::string warnings = run_parts(rehearsed_, psql, server);
  rehearsed_ = parts_.size() - 1;
  return warnings;
}

std::string Script::run(const fs::path& psql, const std::string& server) {
  return run_parts(2, psql, server);
}

}  // namespace varve::compare
