#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sidecar/cli/compute_directory.h"

struct pg_conn;

namespace varve::cli {

// A session on a local server, through libpq. Values travel as text.
class Connection {
 public:
  using Row = std::vector<std::optional<std::string>>;

  explicit Connection(const RunningServer& server, const std::string& database = "postgres");

  std::vector<Row> query(const std::string& sql,
                         const std::vector<std::string>& parameters = {}) const;
  // The first column of the first row; empty if that is missing or null.
  std::string value(const std::string& sql, const std::vector<std::string>& parameters = {}) const;

  std::string quote_name(const std::string& name) const;
  std::string quote_value(const std::optional<std::string>& value) const;

 private:
  std::string take_escaped(char* escaped) const;

  std::unique_ptr<pg_conn, void (*)(pg_conn*)> connection_;
};

}  // namespace varve::cli
