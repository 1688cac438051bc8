#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/cancelled.h"
#include "common/error.h"
#include "common/lsn.h"

struct pg_conn;

namespace varve::ingest {

// Reads "0/16B3748".
Lsn parse_lsn(const std::string& text);

// A connection to a server that is followed, through libpq. No error shows the conninfo. One for
// WAL that the source has removed is kOutOfRange.
class Source {
 public:
  using Row = std::vector<std::string>;  // A null is empty.
  using Rows = std::vector<Row>;
  enum class Protocol { kReplication, kSql };

  // Every wait ends with an error once `cancelled` says so.
  Source(const std::string& conninfo, Protocol protocol, Cancelled cancelled);

  uint32_t major() const { return version() / 10000; }
  uint32_t version() const;
  std::string address() const;
  // With all that came from the environment, service files and password files written out.
  std::string full_conninfo() const;

  // The rows of each result, up to the command's end or the start of a copy.
  std::vector<Rows> run(const std::string& command);
  Rows query(const std::string& command);
  std::string show(const std::string& setting) { return query("SHOW " + setting).at(0).at(0); }

  bool is_copying() const { return copying_; }
  // A message of the copy, valid until the next call. Empty if none comes in time, or at the end.
  std::string_view receive(std::chrono::milliseconds patience);
  void send(std::string_view message);
  // Ends a copy in both directions, or sees one out that has ended. Returns the results after it.
  std::vector<Rows> end_copy();

 private:
  std::vector<Rows> collect();
  // Says whether anything came.
  bool wait(std::chrono::milliseconds patience);
  Error failure(const char* message, const char* sqlstate = nullptr) const;

  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
  std::unique_ptr<char, void (*)(void*)> message_;
  Cancelled cancelled_;
  bool copying_ = false;
  bool may_send_ = false;
};

}  // namespace varve::ingest
