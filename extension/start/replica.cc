// A replica is a hot standby whose WAL and pages come from the sidecar.
#include "common/address.h"
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/pg/guard.h"
#include "extension/pg/standby.h"
#include "extension/start/local_wal.h"
#include "extension/start/roles.h"
#include "extension/start/skipped_redo.h"

namespace varve::start {
namespace {

using client::sidecar;
using client::Wait;

void lay_replica_stubs() {
  pg::guard([] {
    Wait wait(Wait::Kind::kReplay);
    lay_stubs_at(cache::page_cache().min_lsn(), false, wait);
  });
  smgrreleaseall();
}

void refuse_promotion() {
  ereport(FATAL, errmsg("varve: a replica cannot be promoted"),
          errhint("Start a primary with \"varve start\"."));
}

Lsn fetch_replica_wal(Lsn from, uint64_t xmin, std::string& wal) {
  try {
    Wait wait(Wait::Kind::kReplay);
    return sidecar().replicate(from, cache::read_lsn(), xmin, wal, wait);
  } catch (const Error& error) {
    if (error.code() == Code::kSuperseded || error.code() == Code::kNotFound)
      client::stop_superseded_server(error);
    client::find_member(true);
    throw;
  }
}

}  // namespace

// It is consistent at the branch's present head, and only from there on does it redo pages.
void begin_replica(client::WaitPolicy& policy) {
  const ClaimFile replica = load_claim(kReplicaFile);
  client::set_target(
      {sidecar_address(client::address), replica.ref, {}, replica.token, "", replica.take_overs});
  // Not through sidecar(), whose stream our children would inherit.
  const Lsn head =
      client::Sidecar(sidecar().target()).get_pages({.or_later = false}, policy).ingested;
  pg::log(fmt::format("a replica of {} begins at {}", replica.ref.text(), head));

  ControlFileData& control = pg::shared_control_file();
  skip_page_redo({head, lay_replica_stubs, refuse_promotion});
  pg::feed_wal_receiver(fetch_replica_wal);
  fetch_wal(control, head, policy);
  cut_wal(control.checkPointCopy.ThisTimeLineID, head);
  cache::page_cache().raise_min_lsn(head);
  client::set_mode(client::Mode::kReplica);

  control.state = DB_IN_ARCHIVE_RECOVERY;
  control.minRecoveryPoint = head.value;
  control.minRecoveryPointTLI = control.checkPointCopy.ThisTimeLineID;
  // After a shutdown's checkpoint, there may be no record to replay.
  if (control.checkPointCopy.redo == control.checkPoint) lay_stubs_at(head, false, policy);
}

}  // namespace varve::start
