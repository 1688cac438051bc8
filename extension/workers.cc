#include "extension/workers.h"

#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/idleness.h"
#include "extension/moving/drainer.h"
#include "extension/moving/release.h"
#include "extension/pg/guard.h"
#include "extension/pg/registered_workers.h"
#include "extension/pg/standby.h"
#include "extension/smgr/counters.h"
#include "extension/smgr/short_circuit.h"
#include "extension/start/skeleton_uploader.h"
#include "extension/start/slot_guard.h"
#include "extension/start/warm_cache.h"
#include "extension/wal/hook.h"
#include "extension/wal/retention.h"

extern "C" {
#include <postmaster/bgworker.h>
#include <postmaster/interrupt.h>
#include <storage/latch.h>
}

namespace varve {
namespace {

using namespace std::chrono_literals;
using cache::CatchUp;
using cache::page_cache;
using client::Wait;
using Clock = std::chrono::steady_clock;

constexpr auto kReleaseInterval = 100ms;
constexpr auto kSkeletonInterval = 250ms;
// A release that is blocked for this long has met a long transaction.
constexpr auto kLongTransaction = 1s;
// Judging pages one by one may take this small a part of the worker's time.
constexpr int kSettleDutyCycle = 10;

const char* missing_worker = nullptr;

class Releaser {
 public:
  void step() {
    page_cache().resize(cache::size_pages);
    if (client::is_plain()) {
      *this = {};
      pg::hold_back_vacuum(0);
      return moving::release_unless_moving();
    }
    // A member that passes calls on is slower than the primary itself.
    if (Clock::now() >= look_at_) {
      client::find_member(false);
      look_at_ = Clock::now() + std::chrono::seconds(5);
    }
    if (client::is_replica()) return release_replayed();
    poll_sidecar();
    if (RecoveryInProgress()) return;
    if (!std::exchange(recovered_, true)) fs::remove(kUnrecoveredMark);
    wal::verify_hook();
    drainer_.step();
    if (cache::may_release()) release_written();
  }

 private:
  // Also keeps a stream open, which is how the sidecar knows that the primary is alive.
  void poll_sidecar() {
    const Lsn acknowledged = wal::durable_head();
    Wait wait(Wait::Kind::kBackground);
    using Counts = smgr::ReadCounters::Counts;
    const auto news = [](std::atomic<uint64_t> Counts::*counter, uint64_t& reported) {
      const uint64_t total = smgr::read_counters.total(counter);
      return total - std::exchange(reported, total);
    };
    const client::Progress progress = client::sidecar().get_pages(
        {.lsn = Lsn{1},
         .cache_hits = news(&Counts::cache_hits, reported_hits_),
         .cache_misses = news(&Counts::pages_fetched, reported_misses_),
         .short_circuit_reads = news(&Counts::short_circuit_reads, reported_short_circuits_)},
        wait);
    wal::keep_from(progress.uploaded);
    client::set_at_quota(progress.at_quota);
    smgr::allow_short_circuit(progress.may_short_circuit);
    // Until recovery has ended, that transaction may seem to lie in the future.
    if (!RecoveryInProgress()) pg::hold_back_vacuum(progress.replica_xmin);
    if (progress.head < acknowledged) wal::send_again();
  }

  void release_replayed() {
    if (!replaying_) replaying_.emplace();
    if (!replaying_->try_to_finish()) return;
    replaying_.reset();
    page_cache().trim();
  }

  void release_written() {
    if (!pending_ && page_cache().has_held_pages()) {
      pending_.emplace();
      settle_at_ = Clock::now() + kLongTransaction;
    }
    if (pending_ && pending_->is_ready()) {
      pending_->finish(CatchUp::kAsWorker);
      pending_.reset();
      page_cache().trim();
    } else if (pending_ && Clock::now() >= settle_at_ && page_cache().overflows()) {
      const auto start = Clock::now();
      cache::release_settled_pages(CatchUp::kAsWorker);
      page_cache().trim();
      settle_at_ = Clock::now() + kLongTransaction + kSettleDutyCycle * (Clock::now() - start);
    }
  }

  bool recovered_ = false;
  uint64_t reported_hits_ = 0;
  uint64_t reported_misses_ = 0;
  uint64_t reported_short_circuits_ = 0;
  moving::Drainer drainer_;
  std::optional<cache::ReplayRelease> replaying_;
  std::optional<cache::Release> pending_;
  Clock::time_point settle_at_;
  Clock::time_point look_at_;
};

// Runs `step` until the server stops. It is told whether the configuration was just reloaded.
void repeat(const char* job, std::chrono::milliseconds interval,
            const std::function<void(bool reloaded)>& step) {
  pqsignal(SIGHUP, SignalHandlerForConfigReload);
  pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
  BackgroundWorkerUnblockSignals();

  std::string last_failure;
  while (ShutdownRequestPending == 0) {
    const bool reloaded = ConfigReloadPending != 0;
    if (reloaded) {
      ConfigReloadPending = 0;
      pg::call([] { ProcessConfigFile(PGC_SIGHUP); });
    }
    const uint64_t target = client::target_number();
    try {
      step(reloaded);
      last_failure.clear();
    } catch (const Error& error) {
      // A detach ends the epoch on purpose.
      const bool is_superseded = error.code() == Code::kSuperseded;
      if (is_superseded && !client::is_plain() && client::target_number() == target)
        client::stop_superseded_server(error);
      if (error.code() != Code::kCancelled && !is_superseded &&
          std::exchange(last_failure, error.what()) != error.what()) {
        pg::log(fmt::format("could not {}, and will try again: {}", job, error.what()));
      }
    }
    WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, interval.count(),
              PG_WAIT_EXTENSION);
    ResetLatch(MyLatch);
  }
}

void run_releaser() {
  Releaser releaser;
  repeat("release held pages", kReleaseInterval, [&](bool) {
    stop_if_idle();
    releaser.step();
  });
}

void run_uploader() {
  start::set_uploader_running(true);
  pg::call([] { on_shmem_exit([](int, Datum) { start::set_uploader_running(false); }, 0); });
  start::SkeletonUploader uploader;
  start::CheckpointPacer pacer;
  start::CacheWarmer warmer;
  repeat("upload a skeleton", kSkeletonInterval, [&](bool reloaded) {
    if (reloaded || client::is_plain()) uploader.force();
    if (client::is_plain()) return;
    pacer.step();
    Wait wait(Wait::Kind::kBackground);
    uploader.upload_if_due(wait);
    warmer.step();
  });
  start::set_uploader_running(false);
  if (client::is_plain()) return;
  // The directory may be deleted as soon as the server has stopped, and no skeleton can follow the
  // shutdown checkpoint. So do most of that one's work now.
  try {
    start::checkpoint_if_beyond(wal_segment_size, true);
    Wait wait(Wait::Kind::kGlance);
    uploader.upload_if_due(wait);
  } catch (const Error& error) {
    pg::log(fmt::format("could not upload a last skeleton: {}", error.what()));
  }
}

void register_worker(const char* name, const char* function, BgWorkerStartTime when) {
  BackgroundWorker worker{};
  worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
  worker.bgw_start_time = when;
  worker.bgw_restart_time = 1;
  strlcpy(worker.bgw_name, name, sizeof worker.bgw_name);
  strlcpy(worker.bgw_library_name, "varve", sizeof worker.bgw_library_name);
  strlcpy(worker.bgw_function_name, function, sizeof worker.bgw_function_name);
  pg::call([&] { RegisterBackgroundWorker(&worker); });
  // Postgres only logs a worker that does not fit.
  if (IsPostmasterEnvironment && std::string_view(pg::newest_worker_name()) != name &&
      missing_worker == nullptr) {
    missing_worker = name;
  }
}

}  // namespace

void register_workers() {
  register_worker("varve releaser", "varve_releaser_main", BgWorkerStart_PostmasterStart);
  register_worker("varve uploader", "varve_uploader_main", BgWorkerStart_RecoveryFinished);
}

void require_workers() {
  if (missing_worker == nullptr) return;
  throw Error(Code::kRefused, "max_worker_processes is {}, which leaves no room for the {}",
              max_worker_processes, missing_worker)
      .with_hint("varve needs two background workers.");
}

}  // namespace varve

#pragma GCC visibility push(default)
extern "C" {

// A worker that exits with 0 is never restarted, and a stray SIGTERM must not end these for good.
void varve_releaser_main(Datum) {
  varve::pg::guard(varve::run_releaser);
  proc_exit(1);
}

void varve_uploader_main(Datum) {
  varve::pg::guard(varve::run_uploader);
  proc_exit(1);
}
}
#pragma GCC visibility pop
