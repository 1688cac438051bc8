#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "sidecar/wal/log_file.h"

namespace varve::wal {

// A branch's raw WAL. It holds whole records only, so it never shrinks at its head.
// One thread at a time appends; any may read.
class Log {
 public:
  static void create(io::Disk& disk, const io::Path& directory, Head head);

  Log(io::Disk& disk, io::Path directory);

  Lsn start() const;
  Head head() const;
  uint64_t size_bytes() const;

  // Durable on return. The span must begin at the head.
  void append(const Span& span);
  // Makes sure that a span whose append failed cannot turn up after a restart.
  void fence();

  // Passes the WAL from `from` to `to`, a past head, in order, until `visitor` returns false.
  void read(Lsn from, Lsn to, const std::function<bool(const Span&)>& visitor) const;

 private:
  io::Path path_of(Lsn first) const;
  void begin_file();

  io::Disk& disk_;
  io::Path directory_;
  std::optional<LogFileWriter> writer_;
  bool failed_ = false;

  mutable std::mutex mutex_;
  std::map<Lsn, uint64_t> file_sizes_;  // By first LSN.
  Head head_;
};

}  // namespace varve::wal
