#pragma once

#include <string_view>

#include "sidecar/wal/framing.h"

namespace varve::wal {

// What varve needs from pg_control.
struct ControlFile {
  uint64_t system_identifier = 0;
  uint32_t pg_major = 0;
  bool shut_down = false;
  Lsn checkpoint;

  uint32_t timeline = 0;
  bool data_checksums = false;
  bool wal_log_hints = false;
  WalFormat wal;

  // `pg_major` comes from PG_VERSION. Throws if varve cannot serve such a cluster.
  static ControlFile parse(std::string_view bytes, uint32_t pg_major);
};

// Where recovery from a control file's checkpoint begins.
Lsn redo_position(std::string_view control_file);

// Throws unless varve supports this version of Postgres.
void check_major(uint32_t pg_major);

}  // namespace varve::wal
