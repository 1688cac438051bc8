#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "common/times.h"
#include "sidecar/import/source.h"

namespace varve::importing {

struct SourceIdentity {
  uint64_t system_identifier = 0;
  uint32_t timeline = 0;
};
SourceIdentity identify(Source& source);

// Where the source left a Postgres timeline that is not its present one, and for which.
struct TimelineSwitch {
  Lsn lsn;
  uint32_t next = 0;
};
// Throws if the source's history does not run through that timeline.
TimelineSwitch find_switch(Source& source, uint32_t timeline, uint32_t present);

// Physical replication of one Postgres timeline.
class WalStream {
 public:
  using Clock = std::chrono::steady_clock;

  struct Piece {
    Lsn lsn;
    std::string_view bytes;  // Valid until the next call.
  };

  // An end of the source's WAL.
  struct Sighting {
    Lsn end;
    Time sent_at;  // By the source's clock, as its commits are.
    Clock::time_point heard_at;
  };

  // `slot` may be empty.
  WalStream(Source& source, const std::string& slot, uint32_t timeline, Lsn from);

  // Empty if none comes in time, or the stream has ended. Throws if the source has long been
  // silent.
  std::optional<Piece> next(std::chrono::milliseconds timeout);
  bool has_ended() const { return !source_.is_copying(); }
  // Every whole record that has come is durable. They end at `durable`.
  void confirm(Lsn durable);
  // The slot may let go of the WAL before this. A source counts a standby as synchronous only
  // while that reports such a position, so it is taken back at once unless `stands`.
  void release(Lsn lsn, bool stands = false);
  // Passes on the replicas' hot standby feedback: an xid with its epoch, or 0.
  void hold_back_vacuum(uint64_t xmin);
  // The end of the source's WAL, when it last said.
  Lsn source_end() const { return source_end_; }
  // When the source last had no more WAL than has been confirmed.
  const std::optional<Sighting>& reached() const { return reached_; }

 private:
  void note(const Sighting& sighting, bool is_keepalive);
  void report(bool wants_reply);

  Source& source_;
  Lsn received_;
  Lsn written_;
  Lsn flushed_;
  Lsn durable_;
  Lsn source_end_;
  std::optional<uint64_t> xmin_;  // At first, the slot may still have an earlier stream's.
  Clock::time_point heard_at_ = Clock::now();
  Clock::time_point asked_at_ = Clock::now();
  bool awaits_answer_ = false;
  Clock::time_point questioned_at_;
  std::optional<Sighting> keepalive_;  // If the last message was one.
  std::optional<Sighting> goal_;
  std::optional<Sighting> reached_;
};

}  // namespace varve::importing
