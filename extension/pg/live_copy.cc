#include "extension/pg/live_copy.h"

#include "extension/pg/guard.h"
#include "extension/pg/shared_memory.h"

extern "C" {
#include <replication/slot.h>
#include <replication/walsender.h>
#include <replication/walsender_private.h>
#include <utils/builtins.h>
#include <utils/guc_tables.h>
}

namespace varve::pg {
namespace {

constexpr const char* kCopySlot = "varve_attach";

// The argument with which do_pg_abort_backup() gives no warning, unless that would fail an
// assertion.
#ifdef USE_ASSERT_CHECKING
constexpr bool kQuietAbort = false;
#else
constexpr bool kQuietAbort = PG_VERSION_NUM >= 160000;
#endif

void create_slot() {
  CheckSlotRequirements();
#if PG_VERSION_NUM >= 170000
  ReplicationSlotCreate(kCopySlot, false, RS_TEMPORARY, false, false, false);
#else
  ReplicationSlotCreate(kCopySlot, false, RS_TEMPORARY, false);
#endif
  ReplicationSlotReserveWal();
  ReplicationSlotRelease();
}

void quietly(void (*work)()) {
  try {
    call(work);
  } catch (const Reported& reported) {
    log(reported.data->message);
  }
}

void drop_copy_slot() { ReplicationSlotDrop(kCopySlot, true); }

template <typename Predicate>
bool any_sender(Predicate matches) {
  return std::any_of(WalSndCtl->walsnds, WalSndCtl->walsnds + max_wal_senders,
                     [&](const WalSnd& sender) { return sender.pid != 0 && matches(sender); });
}

}  // namespace

LiveCopy::LiveCopy() {
  call(create_slot);
  try {
    call([] {
      DirectFunctionCall2(pg_backup_start, CStringGetTextDatum("varve.attach"), BoolGetDatum(true));
    });
  } catch (const Reported&) {
    quietly(drop_copy_slot);
    throw;
  }
}

LiveCopy::~LiveCopy() {
  quietly([] { do_pg_abort_backup(0, BoolGetDatum(kQuietAbort)); });
  quietly(drop_copy_slot);
}

bool is_sending_base_backup() {
  return any_sender([](const WalSnd& sender) { return sender.state == WALSNDSTATE_BACKUP; });
}

bool feeds_plain_recovery() {
  if (XLogArchivingActive()) return true;
  const LockGuard lock(ReplicationSlotControlLock, LW_SHARED);
  const std::span slots(&ReplicationSlotCtl->replication_slots[0], max_replication_slots);
  const auto is_logical = [&](const WalSnd& sender) {
    return std::ranges::any_of(slots, [&](const ReplicationSlot& slot) {
      return slot.in_use && SlotIsLogical(&slot) && slot.active_pid == sender.pid;
    });
  };
  return any_sender(std::not_fn(is_logical)) ||
         std::ranges::any_of(slots, [](const ReplicationSlot& slot) {
           return slot.in_use && SlotIsPhysical(&slot);
         });
}

std::vector<std::pair<std::string, std::string>> all_settings() {
#if PG_VERSION_NUM >= 160000
  int count = 0;
  config_generic** settings = call([&] { return get_guc_variables(&count); });
#else
  const int count = GetNumConfigOptions();
  config_generic** settings = get_guc_variables();
#endif
  std::vector<std::pair<std::string, std::string>> all;
  for (const config_generic* each : std::span(settings, count)) {
    if ((each->flags & GUC_NO_SHOW_ALL) != 0 || each->context == PGC_INTERNAL) continue;
    const char* value = call([&] { return GetConfigOption(each->name, true, false); });
    if (value != nullptr) all.emplace_back(each->name, value);
  }
#if PG_VERSION_NUM >= 160000
  pfree(settings);
#endif
  return all;
}

}  // namespace varve::pg
