#pragma once

#include <fmt/format.h>

#include <fstream>

#include "sidecar/compare/snapshot.h"
#include "sidecar/io/process.h"

namespace varve::compare {

// What to do with a row that is not as the script expects it.
enum class OnConflict { kStop, kSkip, kOverwrite };

// A literal, for a session with kExactSettings.
std::string literal(const std::optional<std::string>& value);
std::string identifier(const std::string& name);

// A script for psql, which runs as one transaction. It is kept in files, so that nothing is shown
// or run before all its statements are known.
class Script {
 public:
  // It will run only in that database.
  Script(const Snapshot& database, const std::string& title);

  template <typename... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    file_ << fmt::format(format, std::forward<Args>(args)...);
  }
  // For rows that are read only as the script runs. If `write` throws then, nothing is committed.
  using Writer = std::function<void(const io::TextSink&)>;
  void add_later(Writer write);
  std::ostream& stream() { return file_; }
  // For a temporary table.
  std::string new_name(const char* purpose) {
    return fmt::format("pg_temp.varve_{}_{}", purpose, ++names_);
  }

  void print(std::ostream& out);
  // The first runs what has been added since it was last called, and the second all of it. Both
  // return the warnings.
  std::string rehearse(const fs::path& psql, const std::string& server);
  std::string run(const fs::path& psql, const std::string& server);

 private:
  void end_part();
  void write_parts(size_t first, const io::TextSink& out);
  std::string run_parts(size_t first, const fs::path& psql, const std::string& server);

  ScratchDirectory scratch_;
  std::vector<Writer> parts_;  // The first begins the transaction, and the second ends it.
  std::ofstream file_;
  size_t rehearsed_ = 2;
  int names_ = 0;
};

}  // namespace varve::compare
