// How many rows were written when, for a chart.
#pragma once

#include <map>
#include <mutex>

#include "sidecar/history/table_filter.h"

namespace varve::history {

struct Chart {
  struct Bar {
    uint64_t inserted = 0;
    uint64_t updated = 0;
    uint64_t deleted = 0;
    uint64_t ddl = 0;  // Commits that changed definitions, or truncated.
  };

  Time start;
  std::chrono::seconds step{};
  std::vector<Bar> bars;
  std::set<std::string> tables;  // All that were written in the window.
  double progress = 0;           // The part of the WAL that has been read.
};

// One branch's commits, summed by table and second. Thread-safe.
class Timeline {
 public:
  // First reads on in the WAL for a moment, from the newest back. `table` may be empty.
  Chart chart(const branch::History& history, Time since, Time until, size_t most_bars,
              const std::string& table);

 private:
  // A second, or the first of several, and a table's number. Table 0 is for commits as a whole.
  using Cell = std::pair<int64_t, uint32_t>;

  void read_some(const branch::History& history);
  void read(const branch::History& history, Lsn since, Lsn until);
  uint32_t number_of(const TableChange& table);

  std::mutex mutex_;
  // What lies between has been read.
  Lsn low_;
  Lsn high_;
  int64_t resolution_s_ = 1;
  std::map<Cell, Chart::Bar> cells_;
  std::vector<TableChange> tables_{1};
  std::map<std::pair<std::string, std::string>, uint32_t> numbers_;
};

// Those of the branches that were last asked about.
class Timelines {
 public:
  std::shared_ptr<Timeline> of(const branch::Branch& branch);

 private:
  struct Use {
    std::string branch_id;
    std::shared_ptr<Timeline> timeline;
    std::chrono::steady_clock::time_point time;
  };

  std::mutex mutex_;
  std::vector<Use> recent_;  // Newest last.
};

}  // namespace varve::history
