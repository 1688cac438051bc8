#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sidecar/compute/directory.h"

struct pg_conn;

namespace varve::compute {

// These win over the defaults of a server, its databases and its roles. 17 has one more timeout.
inline constexpr const char* kOwnSessionOptions =
    "-c statement_timeout=0 -c lock_timeout=0 -c idle_session_timeout=0 "
    "-c idle_in_transaction_session_timeout=0 -c default_transaction_read_only=off "
    "-c default_transaction_isolation=read\\ committed -c role=none -c exit_on_error=off "
    "-c temp_file_limit=-1 -c track_counts=on";

// Values that are printed under these, and read back under them, stay exactly as they were.
inline constexpr std::array kExactSettings{"DateStyle = ISO",
                                           "IntervalStyle = postgres",
                                           "TimeZone = UTC",
                                           "extra_float_digits = 3",
                                           "bytea_output = hex",
                                           "lc_monetary = 'C'",
                                           "xmloption = content",
                                           "array_nulls = on",
                                           "search_path = pg_catalog, pg_temp",
                                           "row_security = off",
                                           "standard_conforming_strings = on",
                                           "quote_all_identifiers = off"};

// For Postgres's programs, with kOwnSessionOptions.
std::string own_session_url(const RunningServer& server, const std::string& database);

// A session on a local server, through libpq. Values travel as text.
class Connection {
 public:
  using Row = std::vector<std::optional<std::string>>;

  Connection(const RunningServer& server, const std::string& database);
  // In any database that is likely to be there. Unless `patience` is zero, it limits the wait for
  // the connection and for each statement.
  explicit Connection(const RunningServer& server, std::chrono::seconds patience = {});

  // Applies kExactSettings, and has values come in the database's own encoding.
  void make_exact() const;

  std::vector<Row> query(const std::string& sql,
                         const std::vector<std::string>& parameters = {}) const;
  // The first column of the first row; empty if that is missing or null.
  std::string value(const std::string& sql, const std::vector<std::string>& parameters = {}) const;

  // Begins a COPY TO STDOUT. Each call of next_line() then gives a row, until it returns false.
  // `on_wait` is called once a second while none comes.
  void begin_copy(const std::string& sql) const;
  bool next_line(std::string& line, const std::function<void()>& on_wait = nullptr) const;

  // For a session that is idle.
  bool was_closed() const;

  std::string quote_name(const std::string& name) const;
  std::string quote_value(const std::optional<std::string>& value) const;

 private:
  void connect(const RunningServer& server, const std::string& database);
  std::string take_escaped(char* escaped) const;

  std::chrono::seconds patience_{};
  mutable bool is_copying_ = false;
  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
};

}  // namespace varve::compute
