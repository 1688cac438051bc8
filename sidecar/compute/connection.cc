#include "sidecar/compute/connection.h"

#include <absl/strings/ascii.h>
#include <libpq-fe.h>

#include <array>

#include "common/error.h"
#include "sidecar/remote/http.h"

namespace varve::compute {
namespace {

Error failure(const PGconn* connection) {
  return {Code::kInternal, "{}",
          std::string(absl::StripAsciiWhitespace(PQerrorMessage(connection)))};
}

using Result = std::unique_ptr<PGresult, void (*)(PGresult*)>;

// The server's own timeout comes first, but a server that has been frozen keeps none.
Result last_result(PGconn* connection, std::chrono::seconds patience) {
  const auto limit =
      patience.count() == 0 ? std::nullopt : std::optional<std::chrono::milliseconds>(2 * patience);
  for (Result last(nullptr, PQclear);;) {
    while (PQisBusy(connection) != 0) {
      if (!wait_until_readable(PQsocket(connection), limit))
        throw Error(Code::kTimedOut, "the server does not answer");
      if (PQconsumeInput(connection) == 0) throw failure(connection);
    }
    Result next(PQgetResult(connection), PQclear);
    if (!next) return last;
    last = std::move(next);
  }
}

}  // namespace

std::string own_session_url(const RunningServer& server, const std::string& database) {
  return server.url(database) + "?options=" + remote::url_encoded(kOwnSessionOptions);
}

Connection::Connection(const RunningServer& server, const std::string& database)
    : connection_(nullptr, PQfinish) {
  connect(server, database);
}

Connection::Connection(const RunningServer& server, std::chrono::seconds patience)
    : patience_(patience), connection_(nullptr, PQfinish) {
  try {
    connect(server, "postgres");
  } catch (const Error&) {
    connect(server, "template1");
  }
}

void Connection::connect(const RunningServer& server, const std::string& database) {
  const std::string port = std::to_string(server.port);
  const std::string user = user_name();
  const std::string seconds = std::to_string(patience_.count());
  const std::string options = fmt::format(
      "{} -c client_min_messages=error -c statement_timeout={}s", kOwnSessionOptions, seconds);
  const std::array<const char*, 7> keys{"host",   "port",    "user",
                                        "dbname", "options", "connect_timeout"};
  const std::array<const char*, 7> values{server.host.c_str(), port.c_str(),    user.c_str(),
                                          database.c_str(),    options.c_str(), seconds.c_str()};
  connection_.reset(PQconnectdbParams(keys.data(), values.data(), 0));
  if (PQstatus(connection_.get()) != CONNECTION_OK) throw failure(connection_.get());
  // A confined server could replace its socket with a link to another's.
  if (server.host.starts_with('/') && peer_of(PQsocket(connection_.get())).pid != server.pid)
    throw Error(Code::kRefused, "another process has the socket of server {}", server.pid);
  if (PQserverVersion(connection_.get()) >= 170000) query("SET transaction_timeout = 0");
}

void Connection::make_exact() const {
  std::string sql = "SET jit = off; SET synchronize_seqscans = off; ";
  for (const char* setting : kExactSettings) sql += fmt::format("SET {}; ", setting);
  query(sql + "SELECT set_config('client_encoding', current_setting('server_encoding'), false)");
}

std::vector<Connection::Row> Connection::query(const std::string& sql,
                                               const std::vector<std::string>& parameters) const {
  std::vector<const char*> values;
  values.reserve(parameters.size());
  for (const auto& parameter : parameters) values.push_back(parameter.c_str());
  if ((values.empty()
           ? PQsendQuery(connection_.get(), sql.c_str())
           : PQsendQueryParams(connection_.get(), sql.c_str(), static_cast<int>(values.size()),
                               nullptr, values.data(), nullptr, nullptr, 0)) == 0)
    throw failure(connection_.get());
  const Result result = last_result(connection_.get(), patience_);
  const ExecStatusType status = PQresultStatus(result.get());
  if (status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK) throw failure(connection_.get());

  std::vector<Row> rows(PQntuples(result.get()), Row(PQnfields(result.get())));
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (int column = 0; column < std::ssize(rows[row]); ++column) {
      if (PQgetisnull(result.get(), row, column) == 0)
        rows[row][column] = PQgetvalue(result.get(), row, column);
    }
  }
  return rows;
}

std::string Connection::value(const std::string& sql,
                              const std::vector<std::string>& parameters) const {
  const auto rows = query(sql, parameters);
  return rows.empty() ? "" : rows[0].at(0).value_or("");
}

void Connection::begin_copy(const std::string& sql) const {
  if (PQsendQuery(connection_.get(), sql.c_str()) == 0) throw failure(connection_.get());
}

bool Connection::next_line(std::string& line, const std::function<void()>& on_wait) const {
  PGconn* const connection = connection_.get();
  for (;;) {
    char* bytes = nullptr;
    const int size = is_copying_ ? PQgetCopyData(connection, &bytes, 1) : 0;
    const std::unique_ptr<char, void (*)(void*)> owned(bytes, PQfreemem);
    if (size > 0) {
      line.assign(bytes, size - 1);
      return true;
    }
    if (size < 0) is_copying_ = false;
    if (!is_copying_ && PQisBusy(connection) == 0) {
      const Result result(PQgetResult(connection), PQclear);
      if (!result) return false;
      is_copying_ = PQresultStatus(result.get()) == PGRES_COPY_OUT;
      if (is_copying_ || PQresultStatus(result.get()) == PGRES_COMMAND_OK) continue;
      throw failure(connection);
    }
    while (!wait_until_readable(PQsocket(connection), std::chrono::seconds(1))) {
      if (on_wait) on_wait();
    }
    if (PQconsumeInput(connection) == 0) throw failure(connection);
  }
}

bool Connection::was_closed() const {
  return PQstatus(connection_.get()) != CONNECTION_OK ||
         wait_until_readable(PQsocket(connection_.get()), std::chrono::milliseconds(0));
}

std::string Connection::take_escaped(char* escaped) const {
  const std::unique_ptr<char, void (*)(void*)> owned(escaped, PQfreemem);
  if (!owned) throw failure(connection_.get());
  return std::string(absl::StripLeadingAsciiWhitespace(escaped));
}

std::string Connection::quote_name(const std::string& name) const {
  return take_escaped(PQescapeIdentifier(connection_.get(), name.data(), name.size()));
}

std::string Connection::quote_value(const std::optional<std::string>& value) const {
  return value ? take_escaped(PQescapeLiteral(connection_.get(), value->data(), value->size()))
               : "NULL";
}

}  // namespace varve::compute
