// Talking to people.
#pragma once

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "common/point.h"

namespace varve::cli {

// "12 MB", in Postgres's units.
std::string pretty_size(uint64_t bytes);

// To the second.
std::string short_time(Time time);
// With control characters made harmless, for names that come from a database.
std::string printable(std::string_view text);

// Asks on the terminal whether to go on, and throws unless the answer is yes.
void confirm();

// Shows on a terminal that long work is going on, for as long as it lives.
class Progress {
 public:
  explicit Progress(const char* activity);

 private:
  std::jthread ticker_;
};

// The same for work whose size is known.
class CopyProgress {
 public:
  CopyProgress();
  CopyProgress(const CopyProgress&) = delete;
  CopyProgress& operator=(const CopyProgress&) = delete;
  ~CopyProgress();

  void show(uint64_t done_bytes, uint64_t total_bytes) const;

 private:
  bool is_terminal_;
};

// Prints aligned columns. The first row is the heading.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace varve::cli
