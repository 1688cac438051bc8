// How a Postgres process waits on the sidecar, and stops its server if that has been superseded.
#pragma once

#include "extension/client/attachment.h"
#include "extension/pg/postgres.h"

namespace varve::client {

// varve.sidecar.
extern char* address;
// varve.timeout. 0 is no limit.
extern int timeout_ms;
// varve.shared_memory.
extern bool use_shared_memory;

// Called in the postmaster, whose children inherit the result.
void register_wait_events();

// Shows a wait event for as long as it lives, says in the log why it waits, and gives up when its
// kind of wait should.
class Wait final : public WaitPolicy {
 public:
  enum class Kind {
    kRead,        // Until cancelled, or varve.timeout.
    kLongJob,     // Until cancelled.
    kCommit,      // For ever, as for a stalled disk.
    kBackground,  // Until the worker is told to stop.
    kFirstStart,  // Until the postmaster is told to stop, or varve.timeout.
    kRestart,     // Until the postmaster is told to stop.
    kReplay,      // In a replica's recovery, until the server stops.
    kGlance,      // Hardly at all.
  };

  explicit Wait(Kind kind);
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait();

  void still_waiting(std::string_view failure) override;
  bool has_moved() override;
  std::chrono::microseconds elapsed() const;

 private:
  void give_up_if_asked() const;

  Kind kind_;
  uint64_t moves_;
  uint32_t outer_event_;
  std::chrono::steady_clock::time_point start_;
  std::optional<std::chrono::microseconds> logged_at_;
  std::string logged_failure_;
};

// Both throw unless this server is on a branch. A flush of WAL cannot be cancelled, so before one,
// the second also sees that the sidecar is there.
void require_compute();
void require_sidecar();

// Stops the whole server at once, as it can never write again.
[[noreturn]] void stop_superseded_server(const Error& error);

}  // namespace varve::client
