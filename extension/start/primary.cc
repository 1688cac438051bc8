// A primary takes the branch's next epoch, and brings pg_wal and the sidecar to one end.
#include "common/address.h"
#include "extension/cache/page_cache.h"
#include "extension/pg/buffers.h"
#include "extension/pg/guard.h"
#include "extension/pg/settings.h"
#include "extension/start/local_wal.h"
#include "extension/start/roles.h"
#include "extension/start/skipped_redo.h"
#include "extension/start/start.h"
#include "extension/start/unsent_wal.h"
#include "extension/start/warm_cache.h"
#include "extension/wal/hook.h"
#include "extension/wal/retention.h"

extern "C" {
#include <access/xlogrecovery.h>
}

namespace varve::start {
namespace {

using client::sidecar;
using client::Wait;

client::EpochStart take_epoch(client::WaitPolicy& policy) {
  ClaimFile claim = load_claim(kClaimFile);
  client::set_target({sidecar_address(client::address), claim.ref});
  if (claim.next_token.empty()) {
    claim.next_token = random_id();
    claim.save(DataDir);
  }
  client::EpochStart start = sidecar().begin_epoch(claim, server_id(), pg::running_minor(), policy);
  client::set_target(start.target);
  claim.token = std::exchange(claim.next_token, "");
  claim.epoch = start.target.epoch;
  claim.branch_id = start.target.branch_id;
  claim.save(DataDir);
  return start;
}

void check_cluster(const ControlFileData& control, const client::EpochStart& start) {
  if (control.system_identifier != start.system_identifier) {
    throw Error(Code::kRefused, "this data directory is of another cluster than {}",
                start.target.ref.text());
  }
}

void check_history(const ControlFileData& control, const client::EpochStart& start) {
  if (Lsn{control.checkPoint} > start.last_record) {
    throw Error(Code::kDamaged,
                "this directory has a checkpoint at {}, but the WAL of {} ends at {}",
                Lsn{control.checkPoint}, start.target.ref.text(), start.head)
        .with_hint("The sidecar's store is older than this directory, or it ran without varve.");
  }
}

// Afterwards pg_wal and the sidecar both end at `start.head`.
void reconcile_wal(const ControlFileData& control, client::EpochStart& start,
                   client::WaitPolicy& policy) {
  ClaimFile claim = load_claim(kClaimFile);
  const bool was_taken_over = std::exchange(claim.take_overs, start.take_overs) != start.take_overs;
  if (!was_taken_over) check_history(control, start);
  fetch_wal(control, std::min(start.uploaded.value_or(Lsn::max()), start.last_record), policy);
  if (was_taken_over) {
    send_unsent_wal(control.checkPointCopy.ThisTimeLineID, start, policy);
    check_history(control, start);
    claim.save(DataDir);
  }
  cut_wal(control.checkPointCopy.ThisTimeLineID, start.head);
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
    const SignalsBlocked blocked;
    Wait wait(Wait::Kind::kRestart);
    lay_stubs_at(reached, false, wait);
  });
  smgrreleaseall();
}

}  // namespace

void begin_primary(client::WaitPolicy& policy) {
  client::EpochStart start = take_epoch(policy);
  ControlFileData& control = pg::shared_control_file();
  check_cluster(control, start);
  wal::keep_from(start.uploaded);
  reconcile_wal(control, start, policy);
  pg::log(fmt::format("epoch {} of {} begins at {}", static_cast<uint64_t>(start.target.epoch),
                      start.target.ref.text(), start.head));

  pg::insist_on("recovery_prefetch", "off");
  skip_page_redo({.until = Lsn::max(), .after_all = after_redo});

  wal::send_from(start.head, control.checkPointCopy.ThisTimeLineID);
  cache::page_cache().raise_min_lsn(start.head);
  client::set_mode(client::Mode::kAttached);

  const bool has_redo = Lsn{control.checkPointCopy.redo} != start.last_record;
  if (has_redo || fs::exists(kUnrecoveredMark)) control.state = DB_IN_PRODUCTION;  // As if crashed.
  control.state == DB_SHUTDOWNED ? adopt_cache() : discard_cache();
  keep_cache_at_exit();
  if (!has_redo) lay_stubs_at(start.head, control.state == DB_SHUTDOWNED, policy);
}

}  // namespace varve::start
