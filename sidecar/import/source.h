#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/cancelled.h"
#include "common/error.h"
#include "common/lsn.h"

struct pg_conn;

namespace varve::importing {

// Reads "0/16B3748".
Lsn parse_lsn(const std::string& text);

// The same conninfo, with no password or other secret.
std::string without_secrets(const std::string& conninfo);
bool is_same_address(const std::string& conninfo, const std::string& other);
// The same conninfo, but with these keys. An empty value removes one.
std::string with_keys(const std::string& conninfo, const std::map<std::string, std::string>& keys);

// A connection to a server that is followed, through libpq. No error shows the conninfo. One for
// WAL that the source has removed is kOutOfRange.
class Source {
 public:
  using Row = std::vector<std::string>;  // A null is empty.
  using Rows = std::vector<Row>;
  enum class Protocol { kReplication, kSql };
  // The source's could end a connection that waits, so they are only for reading their values.
  enum class Timeouts { kNone, kTheSources };

  // Every wait ends with an error once `cancelled` says so.
  Source(const std::string& conninfo, Protocol protocol, Cancelled cancelled,
         Timeouts timeouts = Timeouts::kNone);

  uint32_t pg_major() const { return version() / 10000; }
  uint32_t version() const;
  std::string address() const;
  // With all that came from the environment, service files and password files written out.
  std::string full_conninfo() const;
  // Leads to this very server, even when its names have passed to another.
  std::string pinned_conninfo() const;
  // Of the last command, if that failed.
  const std::string& sqlstate() const { return sqlstate_; }

  // The rows of each result, up to the command's end or the start of a copy.
  std::vector<Rows> run(const std::string& command);
  Rows query(const std::string& command);
  std::string show(const std::string& setting) { return query("SHOW " + setting).at(0).at(0); }

  bool is_copying() const { return copying_; }
  // A message of the copy, valid until the next call. Empty if none comes in time, or at the end.
  std::string_view receive(std::chrono::milliseconds timeout);
  void send(std::string_view message);
  // Ends a copy in both directions, or sees one out that has ended. Returns the results after it.
  std::vector<Rows> end_copy();

 private:
  std::vector<Rows> collect();
  // Says whether anything came.
  bool wait(std::chrono::milliseconds timeout);
  Error failure(const char* message) const;

  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
  std::unique_ptr<char, void (*)(void*)> message_;
  Cancelled cancelled_;
  std::string own_options_;  // As the conninfo or the environment has them.
  std::string sqlstate_;
  bool reads_wal_ = false;
  bool copying_ = false;
  bool may_send_ = false;
};

}  // namespace varve::importing
