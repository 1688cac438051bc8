#include "extension/start/start.h"

#include <sys/stat.h>

#include "extension/smgr/remote_storage.h"
#include "extension/smgr/stubs.h"
#include "extension/start/configuration.h"
#include "extension/start/roles.h"
#include "extension/start/skipped_redo.h"
#include "extension/start/slot_guard.h"
#include "extension/start/warm_cache.h"
#include "extension/wal/hook.h"
#include "extension/wal/retention.h"

extern "C" {
#include <common/file_perm.h>
}

namespace varve::start {

ClaimFile load_claim(const char* file) {
  auto claim = ClaimFile::load(DataDir, file);
  if (!claim) throw Error(Code::kDamaged, "\"{}\" is missing", file);
  return std::move(*claim);
}

void lay_stubs_at(Lsn head, bool keep_unlogged, client::WaitPolicy& policy) {
  smgr::FoundStubs found;
  const auto sizes =
      client::sidecar().list_relations(head, policy, [&] { found = smgr::find_stubs(); });
  smgr::lay_stubs(found, sizes, keep_unlogged);
  wal::allow_writes();
}

const std::string& server_id() {
  static const auto* const id = new std::string(random_id());
  return *id;
}

void begin() {
  using client::Wait;
  server_id();
  client::reset_attachment();
  client::register_wait_events();
  wal::reset_hook();
  wal::reset_retention();
  reset_slot_guard();
  make_private_directories(kComputeFolder);
  // A plain server's backup may run as a user of its group.
  ::chmod(kComputeFolder, pg_dir_create_mode);
  open_cache();
  smgr::install_remote_storage();
  use_stock_redo();

  static bool is_restart = false;
  const auto kind =
      std::exchange(is_restart, true) ? Wait::Kind::kRestart : Wait::Kind::kFirstStart;
  const Role role = find_role();
  if (role != Role::kPrimary) discard_cache();
  if (role == Role::kPlain) return;
  check_wal_is_usable();

  const SignalsBlocked blocked;
  Wait wait(kind);
  if (role == Role::kPrimary) {
    begin_primary(wait);
  } else {
    begin_replica(wait);
  }
}

}  // namespace varve::start
