#include "extension/client/session.h"

#include <unistd.h>

#include <csignal>

#include "common/posix.h"
#include "extension/client/members.h"
#include "extension/pg/guard.h"
#include "extension/pg/standby.h"

extern "C" {
#include <postmaster/interrupt.h>
#include <storage/pmsignal.h>
}

namespace varve::client {

char* address = nullptr;
int timeout_ms = 60'000;
bool use_shared_memory = true;

namespace {

using namespace std::chrono_literals;

constexpr auto kSlowAfter = 2s;
constexpr auto kLogInterval = 30s;
constexpr auto kNewsInterval = 1s;
constexpr auto kGlance = 1s;
constexpr auto kLookAfter = 1s;

uint32_t read_event = 0;
uint32_t wal_event = 0;

// Postgres holds interrupts across much of its I/O, expecting it to end. An error here is no worse
// than a failed read, so take a cancel all the same, unless the transaction is ending.
void take_cancel() {
  if ((QueryCancelPending == 0 && ProcDiePending == 0) || CritSectionCount > 0 ||
      proc_exit_inprogress || !IsTransactionState()) {
    return;
  }
  pg::call([] {
    const uint32 holdoff = InterruptHoldoffCount;
    InterruptHoldoffCount = 0;
    ProcessInterrupts();
    InterruptHoldoffCount = holdoff;
  });
}

// As the postmaster would, were it alive. The others may be waiting for a lock that we hold, and a
// new server cannot start until all are gone.
[[noreturn]] void crash_without_postmaster() {
  for (const PGPROC& other : std::span(ProcGlobal->allProcs, ProcGlobal->allProcCount)) {
    // The number may have passed to a stranger, if its process was killed.
    std::error_code gone;
    if (other.pid != 0 && other.pid != MyProcPid &&
        fs::equivalent(fmt::format("/proc/{}/cwd", other.pid), ".", gone)) {
      ::kill(other.pid, SIGQUIT);
    }
  }
  ::_exit(2);
}

// The start blocks the signals that it asks about.
bool is_pending(int signal) {
  sigset_t pending;
  sigpending(&pending);
  return sigismember(&pending, signal) == 1;
}

// It may bring a new varve.sidecar. The signal stays pending, for the postmaster's own handler.
void take_reload_in_postmaster() {
  static std::chrono::steady_clock::time_point due_at;
  if (IsUnderPostmaster || !is_pending(SIGHUP) || std::chrono::steady_clock::now() < due_at) return;
  due_at = std::chrono::steady_clock::now() + 1s;
  pg::call([] { ProcessConfigFile(PGC_SIGHUP); });
}

}  // namespace

void register_wait_events() {
  read_event = pg::call([] { return pg::new_wait_event("VarveGetPage"); });
  wal_event = pg::call([] { return pg::new_wait_event("VarveAppendWal"); });
}

Wait::Wait(Kind kind)
    : kind_(kind == Kind::kRead && pg::is_replaying_process() ? Kind::kReplay : kind),
      moves_(breaks()),
      outer_event_(*my_wait_event_info),
      start_(std::chrono::steady_clock::now()) {
  pgstat_report_wait_start(kind == Kind::kCommit ? wal_event : read_event);
}

Wait::~Wait() {
  pgstat_report_wait_start(outer_event_);
  if (logged_at_ && std::uncaught_exceptions() == 0) pg::log("the sidecar has answered");
}

std::chrono::microseconds Wait::elapsed() const {
  return std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() -
                                                               start_);
}

bool Wait::has_moved() {
  const uint64_t now = breaks();
  return std::exchange(moves_, now) != now;
}

void Wait::give_up_if_asked() const {
  if (IsUnderPostmaster && !PostmasterIsAliveInternal()) crash_without_postmaster();
  if (kind_ == Kind::kRead || kind_ == Kind::kLongJob) take_cancel();
  if (kind_ == Kind::kReplay) pg::call(pg::process_replica_interrupts);
  const bool starting = kind_ == Kind::kFirstStart || kind_ == Kind::kRestart;
  if (starting) take_reload_in_postmaster();
  if ((starting && (is_pending(SIGTERM) || is_pending(SIGINT) || is_pending(SIGQUIT))) ||
      (kind_ == Kind::kBackground && ShutdownRequestPending != 0)) {
    throw Error(Code::kCancelled, "stopped while waiting for the sidecar");
  }
}

void Wait::still_waiting(std::string_view failure) {
  give_up_if_asked();
  const auto waited = elapsed();
  const std::string_view why = failure.empty() ? "it has not answered" : failure;
  if (!failure.empty() || waited >= kLookAfter) find_member(true);
  const std::string socket = chosen_member(target_socket());

  const bool limited = (kind_ == Kind::kRead || kind_ == Kind::kFirstStart) && timeout_ms > 0;
  if ((limited && waited >= timeout_ms * 1ms) ||
      (kind_ == Kind::kGlance && (!failure.empty() || waited >= kGlance))) {
    throw Error(Code::kTimedOut, "gave up on the sidecar at \"{}\" after {} ms: {}", socket,
                waited / 1ms, why)
        .with_hint("Start the sidecar with \"varve up\". varve.timeout sets how long to wait.");
  }
  const auto interval =
      failure.empty() || failure == logged_failure_ ? kLogInterval : kNewsInterval;
  if (logged_at_ ? waited - *logged_at_ >= interval : !failure.empty() || waited >= kSlowAfter) {
    pg::log(fmt::format("waiting for the sidecar at \"{}\" to {}: {}", socket,
                        kind_ == Kind::kCommit ? "store WAL" : "answer", why));
    logged_at_ = waited;
    logged_failure_ = failure;
  }
}

void stop_superseded_server(const Error& error) {
  pg::log(fmt::format("stopping the server: {}", error.what()), error.hint());
  if (IsUnderPostmaster && !PostmasterIsAliveInternal()) crash_without_postmaster();
  if (IsUnderPostmaster) ::kill(PostmasterPid, SIGQUIT);
  ::_exit(2);
}

void require_compute() {
  if (!is_plain()) return;
  throw Error(Code::kRefused, "this server is not on a branch")
      .with_hint("\"varve start\" starts one that is, and varve.attach() moves this one.");
}

void require_sidecar() {
  require_compute();
  Wait wait(Wait::Kind::kRead);
  sidecar().progress(wait);
}

}  // namespace varve::client
