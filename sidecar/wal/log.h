#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "sidecar/wal/log_file.h"

namespace varve::wal {

// A branch's raw WAL. It holds whole records only, so it never shrinks at its head.
// One thread at a time appends; any may read.
class Log {
 public:
  // Sends a span to other machines, and gives a function that waits until they have it, or null.
  using Replicate = std::function<std::function<void()>(const Span&)>;

  static void create(io::Disk& disk, const io::Path& directory, Head head);

  // Where the file of this name begins. Empty if it is not one of a log's.
  static std::optional<Lsn> first_lsn_in(std::string_view name);
  static std::map<Lsn, io::Path> files_in(io::Disk& disk, const io::Path& directory);

  Log(io::Disk& disk, io::Path directory, Replicate replicate = nullptr);

  Lsn start() const;
  Head head() const;
  uint64_t size_bytes() const;

  // Durable on return. The span must begin at the head.
  void append(const Span& span);
  // Makes sure that a span whose append failed cannot turn up after a restart.
  void fence();

  // Passes the WAL from `from` to `to`, a record's end, in order, until `visitor` returns false.
  // Returns false if it did.
  bool read(Lsn from, Lsn to, const std::function<bool(const Span&)>& visitor) const;
  // While the result lives, the newest WAL stays in memory for read().
  std::shared_ptr<void> keep_tail();
  // A record's end that is at or before `lsn`, and cheap to read from.
  Lsn boundary_before(Lsn lsn) const;

  // One thread at a time may call these, beside the one that appends.
  // Compresses one finished file, and returns false if there was none to do.
  bool seal_one();
  // Removes the finished files that `is_wanted` says no to, given their first LSN and their end.
  void remove_unless(const std::function<bool(Lsn, Lsn)>& is_wanted);
  // Makes the current file a finished one. For the thread that appends.
  void finish_file();
  // Any thread may call this. It takes a while.
  void free_spares() { spares_.clear(); }

 private:
  io::Path path_of(Lsn first) const;
  void begin_file(SpareFiles* spares = nullptr);
  void seal(Lsn first, Lsn end);
  bool try_sealing_before_gap(Lsn first, Lsn end);
  std::shared_ptr<const Span> from_tail(Lsn lsn) const;

  io::Disk& disk_;
  io::Path directory_;
  Replicate replicate_;
  SpareFiles spares_{disk_};
  std::optional<LogFileWriter> writer_;
  bool failed_ = false;
  Lsn sealed_to_;

  mutable std::mutex mutex_;
  std::map<Lsn, uint64_t> file_sizes_;  // By first LSN.
  Head head_;
  int tail_keepers_ = 0;
  std::deque<std::shared_ptr<const Span>> tail_;
};

}  // namespace varve::wal
