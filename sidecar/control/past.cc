// The operations that read tables as they were, on the supervisor's past servers. They take no SQL,
// since those servers are shared.
#include <absl/strings/str_join.h>

#include "proto/convert.h"
#include "sidecar/branch/points.h"
#include "sidecar/control/operations.h"

namespace varve::control {
namespace {

using Row = compute::Connection::Row;

constexpr size_t kRowBytesPerMessage = 64 << 10;

// With no oid and no name, all that belong to users and have a history.
constexpr const char* kPastTables = R"(
  WITH named AS (
    SELECT c.oid, nspname, relname, relowner, relpersistence, relkind, reltuples, relpages
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm') AND CASE WHEN $1::oid = 0
      THEN c.oid >= 16384 AND relpersistence = 'p'
      ELSE c.oid = coalesce((SELECT oid FROM pg_class WHERE oid = $1),
                            to_regclass(quote_ident($2) || '.' || quote_ident($3))) END)
  SELECT t.oid, nspname, relname, relowner, relpersistence,
    CASE WHEN reltuples > 0 THEN reltuples WHEN relkind = 'p' THEN 100000
         ELSE pg_relation_size(t.oid) / 100 END,
    attnum, attname, atttypid, atttypmod, attcollation,
    (SELECT bool_or(indisunique AND indnkeyatts = 1) FROM pg_index
     WHERE indrelid = t.oid AND indkey[0] = attnum AND indisvalid AND indpred IS NULL)
  FROM named t LEFT JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
  ORDER BY t.oid, attnum)";

// A session on the server of one moment, which stays awake meanwhile.
class PastSession {
 public:
  PastSession(const Target& branch, const v1::Branch& named, Lsn lsn, uint32_t database)
      : sessions_(branch.caller().parts().past_sessions) {
    require_confinement_of_guests(branch);
    if (lsn < branch->horizon().lsn || lsn > branch->head())
      throw branch->outside_window(fmt::format("LSN {}", lsn), lsn < branch->horizon().lsn);
    server_ = branch.caller().parts().supervisor.wake(
        {{named.tenant(), branch_name(named)}, branch->id(), lsn});
    session_ = sessions_.take(server_->pid, database);
    if (session_) return;
    const std::string name = compute::Connection(*server_).value(
        "SELECT datname FROM pg_catalog.pg_database WHERE oid OPERATOR(pg_catalog.=) $1",
        {std::to_string(database)});
    if (name.empty()) throw Error(Code::kNotFound, "this database did not exist at {}", lsn);
    session_ = {server_->pid, database, compute::Connection(*server_, name)};
    session_->connection.make_exact();
    session_->connection.query(
        "SET client_connection_check_interval = '1s'; SET max_parallel_workers_per_gather = 0");
  }

  const compute::Connection* operator->() const { return &session_->connection; }
  // Unless this is called, it may be in the middle of something, and is closed.
  void finish() { sessions_.give_back(std::move(*session_)); }

 private:
  PastSessions& sessions_;
  compute::Supervisor::Hold server_;
  std::optional<PastSessions::Session> session_;
};

uint32_t number_in(const Row& row, size_t column) { return std::stoul(row.at(column).value()); }

Error missing_table(const PastSession& session, const v1::DescribePastRequest& request, Lsn lsn) {
  std::vector<std::string> others;
  for (const Row& row : session->query("SELECT relname FROM pg_class WHERE oid >= 16384 AND "
                                       "relkind IN ('r', 'p', 'm') ORDER BY 1 LIMIT 30"))
    others.push_back(row[0].value());
  return Error(Code::kNotFound, "table \"{}\" did not exist at {}", request.name(), lsn)
      .with_hint(others.empty()
                     ? "There were no tables then."
                     : fmt::format("The tables then included: {}.", absl::StrJoin(others, ", ")));
}

std::string condition_sql(const PastSession& session, const std::string& column,
                          const v1::ReadPastRequest::Condition& condition) {
  if (condition.operator_oid() == 0) return column + " IS NULL";
  const auto names = session->query(
      "SELECT oprname, format_type($2, -1), (SELECT '::' || format_type(oid, -1) FROM pg_type "
      "WHERE "
      "oid = oprleft AND typtype <> 'p') FROM pg_operator WHERE oid = $1 AND greatest(oid, $2) < "
      "10000",
      {std::to_string(condition.operator_oid()), std::to_string(condition.type())});
  if (names.empty()) throw Error(Code::kInvalid, "an operator or a type is not built in");
  return fmt::format("{}{} {} {}({}::{})", column, names[0][2].value_or(""), names[0][0].value(),
                     condition.any() ? "ANY " : "", session->quote_value(condition.value()),
                     names[0][1].value());
}

std::string select_sql(const PastSession& session, const v1::ReadPastRequest& request) {
  std::string table;
  std::map<int, std::string> columns;
  for (const Row& row :
       session->query("SELECT attrelid::regclass, attnum, quote_ident(attname) FROM pg_attribute "
                      "WHERE attrelid = $1 AND NOT attisdropped",
                      {std::to_string(request.table())})) {
    table = row[0].value();
    columns[std::stoi(row[1].value())] = row[2].value();
  }
  const auto column = [&](int number) {
    if (const auto found = columns.find(number); found != columns.end()) return found->second;
    throw Error(Code::kNotFound, "table {} had no column {}", request.table(), number);
  };
  column(-1);  // Every table has a ctid.
  std::vector<std::string> wanted;
  for (const int number : request.columns()) wanted.push_back(column(number));
  std::string filter = "true";
  for (const auto& each : request.conditions())
    filter += " AND " + condition_sql(session, column(each.column()), each);
  return fmt::format("SELECT {} FROM {} WHERE {}", absl::StrJoin(wanted, ", "), table, filter);
}

}  // namespace

void describe_past(const Caller& caller, const v1::DescribePastRequest& request,
                   const Sink<v1::PastTable>& send) {
  const Target branch(caller, request.branch());
  const Lsn lsn =
      branch::fork_at(*branch, proto::get_point(request.point()), caller.cancelled()).end;
  PastSession session(branch, request.branch(), lsn, request.database());
  const auto rows = session->query(kPastTables, {std::to_string(request.table()),
                                                 request.schema().empty() ? "-" : request.schema(),
                                                 request.name().empty() ? "-" : request.name()});
  if (rows.empty() && request.table() != 0) throw missing_table(session, request, lsn);
  session.finish();

  v1::PastTable table;
  for (const Row& row : rows) {
    if (row[4] != "p")
      throw Error(Code::kRefused, "\"{}\" was unlogged, and has no history", row[2].value());
    if (table.oid() != 0 && table.oid() != number_in(row, 0)) send(std::exchange(table, {}));
    table.set_lsn(lsn.value);
    table.set_oid(number_in(row, 0));
    table.set_schema(row[1].value());
    table.set_name(row[2].value());
    table.set_owner(number_in(row, 3));
    table.set_rows(std::stod(row[5].value()));
    if (!row[6]) continue;
    v1::PastTable::Column& column = *table.add_columns();
    column.set_number(std::stoi(row[6].value()));
    column.set_name(row[7].value());
    column.set_type(number_in(row, 8));
    column.set_type_modifier(std::stoi(row[9].value()));
    column.set_collation(number_in(row, 10));
    column.set_indexed(row[11].has_value());
    column.set_unique(row[11] == "t");
  }
  if (table.oid() != 0) send(table);
}

void read_past(const Caller& caller, const v1::ReadPastRequest& request,
               const Sink<v1::PastRows>& send) {
  const Target branch(caller, request.branch());
  PastSession session(branch, request.branch(), Lsn{request.lsn()}, request.database());
  session->begin_copy(
      fmt::format("BEGIN READ ONLY; SET lc_monetary = {}; SET varve.copy_as = '{}'; COPY ({}) TO "
                  "STDOUT; ROLLBACK",
                  session->quote_value(request.lc_monetary().empty() ? "C" : request.lc_monetary()),
                  session->value("SELECT relowner FROM pg_class WHERE oid = $1",
                                 {std::to_string(request.table())}),
                  select_sql(session, request)));
  v1::PastRows rows;
  // An empty message shows that we are still at work, and that the caller is still there.
  const std::function<void()> flush = [&] { send(std::exchange(rows, {})); };
  try {
    for (std::string line; session->next_line(line, flush);) {
      (*rows.mutable_data() += line) += '\n';
      if (rows.data().size() >= kRowBytesPerMessage) flush();
    }
  } catch (const Error& error) {
    // It is the table's or the query's fault, and none of the sidecar's.
    throw Error(error.code() == Code::kInternal ? Code::kRefused : error.code(), "{}",
                error.what());
  }
  session.finish();
  if (!rows.data().empty()) flush();
}

}  // namespace varve::control
