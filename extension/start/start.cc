#include "extension/start/start.h"

#include <csignal>

#include "common/claim_file.h"
#include "common/data_directory.h"
#include "extension/cache/page_cache.h"
#include "extension/pg/buffers.h"
#include "extension/pg/guard.h"
#include "extension/smgr/remote_storage.h"
#include "extension/smgr/stubs.h"
#include "extension/start/local_wal.h"
#include "extension/start/skipped_redo.h"
#include "extension/wal/hook.h"

extern "C" {
#include <access/xlogrecovery.h>
}

namespace varve::start {
namespace {

using client::sidecar;
using client::Wait;

// The postmaster's own handlers cannot run in the middle of this, so Wait looks for the signals.
class StopSignalsBlocked {
 public:
  StopSignalsBlocked() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGTERM, SIGINT, SIGQUIT}) sigaddset(&signals, signal);
    sigprocmask(SIG_BLOCK, &signals, &before_);
  }
  StopSignalsBlocked(const StopSignalsBlocked&) = delete;
  StopSignalsBlocked& operator=(const StopSignalsBlocked&) = delete;
  ~StopSignalsBlocked() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

ClaimFile load_claim(const BranchRef& ref) {
  const auto claim = ClaimFile::load(DataDir);
  if (claim && claim->ref == ref) return *claim;
  throw Error(Code::kRefused, "varve.branch is {}, but this data directory belongs to {}",
              ref.text(), claim ? claim->ref.text() : "no branch")
      .with_hint(fmt::format("\"varve start {}\" makes a directory for it.", ref.text()));
}

void set_default(const char* name, const std::string& value) {
  pg::call([&] { SetConfigOption(name, value.c_str(), PGC_POSTMASTER, PGC_S_DYNAMIC_DEFAULT); });
}

client::EpochStart take_epoch(client::Patience& patience) {
  static const auto* const server_id = new std::string(random_id());
  ClaimFile claim = load_claim(sidecar().ref());
  if (claim.next_token.empty()) {
    claim.next_token = random_id();
    claim.save(DataDir);
  }
  const client::EpochStart start = sidecar().begin_epoch(claim, *server_id, patience);
  claim.token = std::exchange(claim.next_token, "");
  claim.save(DataDir);
  return start;
}

void check_history(const ControlFileData& control, const client::EpochStart& start) {
  const std::string ref = sidecar().ref().text();
  if (control.system_identifier != start.system_identifier) {
    throw Error(Code::kRefused, "this data directory is of another cluster than {}", ref);
  }
  if (Lsn{control.checkPoint} > start.last_record) {
    throw Error(Code::kDamaged,
                "this directory has a checkpoint at {}, but the WAL of {} ends at {}",
                Lsn{control.checkPoint}, ref, start.head)
        .with_hint("The sidecar's store is older than this directory, or it ran without varve.");
  }
}

void lay_stubs_at(Lsn head, bool keep_unlogged, client::Patience& patience) {
  smgr::lay_stubs(sidecar().list_relations(head, patience), keep_unlogged);
  wal::allow_writes();
}

void after_redo() {
  pg::guard([] {
    const Lsn reached{GetXLogReplayRecPtr(nullptr)};
    if (reached != wal::durable_head()) {
      throw Error(Code::kDamaged, "recovery ended at {}, but the branch's WAL ends at {}", reached,
                  wal::durable_head());
    }
    // Older minors leave an unlogged sequence's init fork in its buffer, and then copy the file.
    pg::evict_shared_buffers();
    const StopSignalsBlocked blocked;
    Wait wait(Wait::Kind::kRestart);
    lay_stubs_at(reached, false, wait);
  });
  smgrreleaseall();
}

}  // namespace

void check_configuration(const BranchRef& ref) {
  load_claim(ref);
  if (wal_level == WAL_LEVEL_MINIMAL) {
    throw Error(Code::kRefused, "wal_level is \"minimal\", which leaves some pages out of WAL")
        .with_hint("Set wal_level to \"replica\" or \"logical\".");
  }
  for (const char* signal_file : {STANDBY_SIGNAL_FILE, RECOVERY_SIGNAL_FILE, BACKUP_LABEL_FILE}) {
    if (!fs::exists(signal_file)) continue;
    throw Error(Code::kRefused, "a compute recovers from the sidecar, and cannot honour {}",
                signal_file)
        .with_hint("Remove the file.");
  }

  // No page is ever torn. A plain standby needs them all the same, so this is only a default.
  set_default("full_page_writes", "off");
  set_default("recovery_init_sync_method", "syncfs");
  set_default("wal_init_zero", "off");  // It only makes syncs cheaper, and pg_wal gets none.
  // Only then does Postgres announce its random reads ahead of time, and fetches are asynchronous
  // anyway.
  if (pg::kHasIoMethod) set_default("io_method", "sync");
  // Recovery must have room for the transactions that the last server prepared.
  ControlFileData control{};
  read_file(kControlFile).value_or("").copy(reinterpret_cast<char*>(&control), sizeof control);
  set_default("max_prepared_transactions", std::to_string(control.max_prepared_xacts));
  pg::call([] { SetConfigOption("recovery_prefetch", "off", PGC_POSTMASTER, PGC_S_OVERRIDE); });
}

void begin_epoch() {
  smgr::install_remote_storage();
  client::register_wait_events();
  skip_page_redo(after_redo);

  const StopSignalsBlocked blocked;
  Wait wait(sidecar().epoch() == Epoch{} ? Wait::Kind::kFirstStart : Wait::Kind::kRestart);
  const client::EpochStart start = take_epoch(wait);
  ControlFileData& control = pg::shared_control_file();
  check_history(control, start);
  pg::log(fmt::format("epoch {} of {} begins at {}", static_cast<uint64_t>(start.epoch),
                      sidecar().ref().text(), start.head));

  reconcile_wal(control, start.head, wait);
  wal::reset_hook(start.head, control.checkPointCopy.ThisTimeLineID);
  cache::page_cache().reset(kCacheFile, cache::size_pages, start.head);

  const bool has_redo = Lsn{control.checkPointCopy.redo} != start.last_record;
  if (has_redo || fs::exists(kUnrecoveredMark)) control.state = DB_IN_PRODUCTION;  // As if crashed.
  if (!has_redo) lay_stubs_at(start.head, control.state == DB_SHUTDOWNED, wait);
}

}  // namespace varve::start
