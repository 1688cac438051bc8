#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "sidecar/ingest/source.h"

namespace varve::ingest {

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
  struct Piece {
    Lsn lsn;
    std::string_view bytes;  // Valid until the next call.
  };

  // The slot goes on holding the WAL from `kept_from`, even when that has been confirmed.
  WalStream(Source& source, const std::string& slot, uint32_t timeline, Lsn from,
            std::function<Lsn()> kept_from = Lsn::max);

  // Empty if none comes in time, or the stream has ended. Throws if the source has long been
  // silent.
  std::optional<Piece> next(std::chrono::milliseconds patience);
  bool has_ended() const { return !source_.is_copying(); }
  // The slot may let go of the WAL before this.
  void confirm(Lsn durable);
  // The end of the source's WAL, when it last said.
  Lsn source_end() const { return source_end_; }

 private:
  using Clock = std::chrono::steady_clock;

  void report(bool wants_reply, bool insists = false);

  Source& source_;
  std::function<Lsn()> kept_from_;
  Lsn received_;
  Lsn durable_;
  Lsn source_end_;
  Clock::time_point heard_at_ = Clock::now();
  Clock::time_point asked_at_ = Clock::now();
  Clock::time_point questioned_at_;
};

}  // namespace varve::ingest
