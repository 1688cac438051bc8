#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "sidecar/wal/framing.h"

namespace varve::wal {

// The settings of a server that size what recovery needs to replay its WAL.
struct Limits {
  // max_connections, max_worker_processes, max_wal_senders, max_prepared_transactions and
  // max_locks_per_transaction.
  std::array<uint32_t, 5> values{};

  uint32_t prepared_transactions() const { return values[3]; }
  void raise_to(const Limits& other) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = std::max(values[i], other.values[i]);
  }
};

// The settings that Postgres logs whenever they change.
struct Parameters {
  static constexpr uint32_t kMinimalWal = 0;

  Limits limits;
  uint32_t wal_level = 0;
  uint32_t wal_log_hints = 0;
  uint32_t track_commit_timestamp = 0;
};

// A checkpoint's record.
struct Checkpoint {
  struct Contents {
    Lsn redo;
    std::array<char, 16> before_xid;
    uint32_t next_xid;
    std::array<char, 60> rest;
  };

  Lsn start;
  Lsn end;
  Contents contents;
};

// What varve needs from pg_control.
struct ControlFile {
  uint64_t system_identifier = 0;
  uint32_t pg_major = 0;
  bool shut_down = false;
  Lsn checkpoint;
  Lsn redo;
  uint32_t timeline = 0;
  bool data_checksums = false;
  Parameters parameters;
  WalFormat wal;

  // `pg_major` comes from PG_VERSION. Throws if varve cannot serve such a cluster.
  static ControlFile parse(std::string_view bytes, uint32_t pg_major);
};

// These two return a changed copy of a control file.
std::string with_parameters(std::string control_file, uint32_t pg_major,
                            const Parameters& parameters);
// As if its server had crashed after this checkpoint.
std::string with_checkpoint(std::string control_file, uint32_t pg_major,
                            const Checkpoint& checkpoint);

// Throws unless varve supports this version of Postgres.
WalFormat wal_format(uint32_t pg_major, uint64_t segment_size);

// Where recovery from a control file's checkpoint begins.
Lsn redo_position(std::string_view control_file);

inline constexpr uint32_t kOldestMajor = 15;
inline constexpr uint32_t kNewestMajor = 18;

// Throws unless varve supports this version of Postgres.
void check_major(uint32_t pg_major);

}  // namespace varve::wal
