#pragma once

#include <chrono>
#include <future>
#include <memory>

#include "common/times.h"
#include "sidecar/branch/gate.h"
#include "sidecar/branch/quota.h"
#include "sidecar/ingest/ingester.h"
#include "sidecar/metadata/files.h"

namespace varve::branch {

// Decides which compute may write a branch, and takes its WAL.
class WalAcceptor {
 public:
  // Counts its epoch's primary as connected for as long as it lives.
  using Connection = std::shared_ptr<void>;

  struct Start {
    Epoch epoch;
    wal::Head head;
  };
  struct Append {
    Epoch epoch;
    uint64_t sequence;
    Lsn lsn;
    std::string_view pages;
    bool flush;
  };

  struct Options {
    std::function<std::string()> name;
    wal::WalFormat format;
    const Gate& gate;
    Quota& quota;
    uint64_t take_overs = 0;  // Of the tenant, by sidecars.
  };

  WalAcceptor(io::Disk& disk, io::Path directory, wal::Log& log, ingest::Ingester& ingester,
              Options options);

  // Passes the branch to a new directory.
  void claim(const std::string& token, bool take_over);
  // Lets the directory that holds the branch start a server.
  Start begin_epoch(const std::string& token, const std::string& next_token,
                    const std::string& server_id);

  // After a take-over of the tenant, the first primary to call may go on in the epoch that the last
  // sidecar gave it, whether or not that had reached the bucket. At other times this does nothing.
  void resume(Epoch epoch, const std::string& token);
  // Returns false if earlier WAL is missing. With `flush`, all whole records are then durable.
  bool append(const Append& request, const Cancelled& cancelled);

  // For a follower, in place of begin_epoch() and append(). The span must begin at the head.
  Start begin_following();
  void append_whole(Epoch epoch, wal::Span span, const Cancelled& cancelled);

  // The directory with this token gives the branch up. Says whether it had it.
  bool release(const std::string& token);
  bool is_held_by(const std::string& token);
  Writer writer() const { return writer_; }
  // When the branch was last known to have all of a followed server's WAL.
  Time current_at() const { return current_at_; }
  void set_current_at(Time time) { current_at_ = time; }
  // Throws if the writer is a server that varve did not start. `action` is what cannot be done.
  void require_own_writer(std::string_view action, std::string hint) const;

  // Lets the WAL so far be sealed or removed.
  void finish_log_file();
  // Returns when the log has stopped growing. The gate must be closed.
  void drain();

  // These two throw if the epoch is not the current one.
  void check(Epoch epoch) const;
  // Two sidecars may have given out one epoch, so a primary that names its token must have that
  // too.
  Connection connect(Epoch epoch, const std::string& token);

  Epoch epoch() const { return epoch_; }
  bool is_connected() const;
  // Unlike that, waits a moment for one that is just coming or going.
  bool stays_connected();
  Error superseded() const;

 private:
  using Clock = std::chrono::steady_clock;

  void require_vacant();
  void write(bool flush);
  void or_rewind(absl::FunctionRef<void()> work);
  void advance(const std::string& token, const std::string& server_id, Writer writer);
  void enter(PrimaryRecord next);

  io::Disk& disk_;
  io::Path directory_;
  std::function<std::string()> name_;
  wal::WalFormat format_;
  const Gate& gate_;
  Quota& quota_;
  uint64_t take_overs_;
  wal::Log& log_;
  ingest::Ingester& ingester_;

  // Taken in this order. The epoch changes under all three.
  std::mutex handover_mutex_;
  PrimaryRecord record_;

  std::mutex write_mutex_;
  wal::Assembler assembler_;
  uint64_t sequence_ = 0;
  Lsn may_use_reserve_until_;
  std::future<void> writing_;

  mutable std::mutex connection_mutex_;
  std::condition_variable connection_changed_;
  int connections_ = 0;
  std::string token_;
  // Until then, a primary that has not connected may be just about to.
  Clock::time_point expected_until_;

  std::atomic<Epoch> epoch_;
  std::atomic<Writer> writer_;
  std::atomic<Time> current_at_ = Time();
  // No writer has been heard from since the last take-over.
  std::atomic<bool> is_orphaned_;
};

}  // namespace varve::branch
