// What it takes to copy a server while it runs.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "extension/pg/postgres.h"

namespace varve::pg {

// While it lives, Postgres logs full pages and keeps its WAL. It begins with a checkpoint.
class LiveCopy {
 public:
  LiveCopy();
  LiveCopy(const LiveCopy&) = delete;
  LiveCopy& operator=(const LiveCopy&) = delete;
  ~LiveCopy();
};

bool is_sending_base_backup();
// Whether a physical standby or an archive may depend on this server's WAL.
bool feeds_plain_recovery();

// Every setting that SHOW ALL would list, with its value in this process.
std::vector<std::pair<std::string, std::string>> all_settings();

}  // namespace varve::pg
