// varve.so's entry point: its settings, and the hooks that tie its parts into Postgres.
#include "common/address.h"
#include "common/claim_file.h"
#include "common/settings.h"
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/client/attachment.h"
#include "extension/client/connection.h"
#include "extension/client/session.h"
#include "extension/commands.h"
#include "extension/containment.h"
#include "extension/idleness.h"
#include "extension/moving/move.h"
#include "extension/past/as_of.h"
#include "extension/past/owner_reads.h"
#include "extension/pg/guard.h"
#include "extension/routing.h"
#include "extension/smgr/databases.h"
#include "extension/smgr/index_readahead.h"
#include "extension/smgr/lazy_checkpoint.h"
#include "extension/smgr/reader.h"
#include "extension/smgr/short_circuit.h"
#include "extension/start/configuration.h"
#include "extension/start/directory_sync.h"
#include "extension/start/skeleton_uploader.h"
#include "extension/start/slot_guard.h"
#include "extension/start/start.h"
#include "extension/wal/hook.h"
#include "extension/wal/retention.h"
#include "extension/workers.h"

namespace varve {
namespace {

char* branch_setting = nullptr;

shmem_startup_hook_type next_shmem_startup = nullptr;

bool check_address(char** value, void**, GucSource) {
  try {
    if (**value != '\0') sidecar_address(*value);
    return true;
  } catch (const Error& error) {
    GUC_check_errdetail("%s. %s", error.what(), error.hint().c_str());
    return false;
  }
}

void assign_address(const char* value, void*) {
  if (IsUnderPostmaster || client::address == nullptr || std::string_view(value) == client::address)
    return;
  try {
    client::move_to(sidecar_address(value));
  } catch (const std::exception& error) {
    pg::log(fmt::format("could not change sidecars: {}", error.what()));
  }
}

void define_settings() {
  DefineCustomStringVariable(
      "varve.sidecar", "The sidecar's socket or HOST:PORT, or a list of a group's.",
      "By default, varve.sock in VARVE_DIR. A running server follows a change.", &client::address,
      "", PGC_SIGHUP, GUC_SUPERUSER_ONLY, check_address, assign_address, nullptr);
  DefineCustomStringVariable("varve.token_file", "A file with the token for the sidecar.",
                             "It is needed over TCP, and as another user.", &client::token_file, "",
                             PGC_SIGHUP, GUC_SUPERUSER_ONLY, nullptr, nullptr, nullptr);
  DefineCustomStringVariable("varve.ca_file", "The certificates that vouch for the sidecar.",
                             "By default, the system's.", &client::ca_file, "", PGC_SIGHUP,
                             GUC_SUPERUSER_ONLY, nullptr, nullptr, nullptr);
  DefineCustomStringVariable("varve.branch", "The branch that this server runs on.",
                             "It is checked at a start.", &branch_setting, "", PGC_SIGHUP, 0,
                             nullptr, nullptr, nullptr);
  DefineCustomIntVariable("varve.cache_size", "The size of the local page cache.",
                          "Pages held for running transactions may overflow it.",
                          &cache::size_pages, cache::size_pages, (1 << 20) / BLCKSZ,
                          cache::PageCache::kMaxCapacityPages, PGC_SIGHUP, GUC_UNIT_BLOCKS, nullptr,
                          nullptr, nullptr);
  DefineCustomIntVariable("varve.readahead", "How far a scan fetches ahead of itself.",
                          "0 turns that off.", &smgr::readahead_pages, smgr::readahead_pages, 0,
                          smgr::kMaxReadaheadPages, PGC_USERSET, GUC_UNIT_BLOCKS, nullptr, nullptr,
                          nullptr);
  DefineCustomBoolVariable("varve.shared_memory",
                           "Reaches the sidecar through channels where it can.",
                           "Otherwise pages and WAL go over gRPC.", &client::use_shared_memory,
                           client::use_shared_memory, PGC_POSTMASTER, 0, nullptr, nullptr, nullptr);
  DefineCustomBoolVariable("varve.short_circuit",
                           "Reads whole pages straight from the store's files.",
                           "The sidecar decides when that may be done.", &smgr::use_short_circuit,
                           smgr::use_short_circuit, PGC_USERSET, 0, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("varve.timeout", "How long a read waits for the sidecar.",
                          "0 means for ever. A commit always waits.", &client::timeout_ms,
                          client::timeout_ms, 0, INT_MAX, PGC_USERSET, GUC_UNIT_MS, nullptr,
                          nullptr, nullptr);
  DefineCustomIntVariable("varve.checkpoint_distance", "The most WAL between checkpoints.",
                          "It bounds the time that a new branch takes to start. 0 means no limit.",
                          &start::checkpoint_distance_mb, start::checkpoint_distance_mb, 0, INT_MAX,
                          PGC_SIGHUP, GUC_UNIT_MB, nullptr, nullptr, nullptr);
  DefineCustomIntVariable("varve.idle_timeout", "Stops the server after this long with no client.",
                          "0 means never.", &idle_timeout_s, 0, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_S,
                          nullptr, nullptr, nullptr);
  DefineCustomStringVariable(kAllowedWorkersSetting,
                             "The other libraries whose background workers start with the server.",
                             "A new branch has none.", &allowed_workers, "*", PGC_POSTMASTER, 0,
                             nullptr, nullptr, nullptr);
  DefineCustomBoolVariable(kForeignWritesSetting, "Allows writes to foreign tables, and dblink.",
                           "It is off on a new branch.", &foreign_writes, true, PGC_SU_BACKEND, 0,
                           nullptr, nullptr, nullptr);
  past::install_owner_reads();
  MarkGUCPrefixReserved("varve");
}

// It writes no records. See kLibraryGuard.
void register_library_guard() {
  static RmgrData guard{.rm_name = kLibraryGuard, .rm_mask = [](char*, BlockNumber) {}};
  RmgrId id = RM_MAX_CUSTOM_ID;
  while (RmgrIdExists(id)) --id;
  RmgrTable[id] = guard;
}

void on_shmem_startup() {
  if (next_shmem_startup != nullptr) next_shmem_startup();
  pg::guard([] {
    reset_clients();
    moving::reset_moves();
    start::begin();
  });
}

void on_transaction_event(XactEvent event, void*) {
  if (event == XACT_EVENT_PRE_COMMIT) return pg::guard(smgr::before_commit);
  if (event == XACT_EVENT_PARALLEL_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE) return;
  if (event == XACT_EVENT_COMMIT) wal::verify_commit();
  smgr::after_transaction();
  smgr::allow_lazy_checkpoints();
  cache::forget_young_files();
  moving::end_file_copy();
}

// A plain server gets the hooks too, since it may be attached while it runs.
void install_hooks() {
  start::check_configuration(branch_setting);
  start::install_slot_guard();
  start::narrow_directory_sync();
  const bool is_plain = start::find_role() == start::Role::kPlain;
  wal::install_hook(is_plain);
  wal::install_retention();
  smgr::watch_database_directories();
  smgr::install_index_readahead();
  restrict_commands();
  install_containment();
  watch_clients();
  take_routed_clients();
  past::push_down_into_as_of();
  register_workers();
  if (!is_plain) require_workers();
  register_library_guard();
  RegisterXactCallback(on_transaction_event, nullptr);
  next_shmem_startup = std::exchange(shmem_startup_hook, on_shmem_startup);
}

}  // namespace
}  // namespace varve

#pragma GCC visibility push(default)
extern "C" {

PG_MODULE_MAGIC;

void _PG_init() {
  if (!process_shared_preload_libraries_in_progress) {
    if (IsBinaryUpgrade) return;  // pg_upgrade only looks for the functions.
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("varve must be in shared_preload_libraries"),
            errhint("Add it there and restart the server, or start one with \"varve start\"."));
  }
  varve::define_settings();
  varve::pg::guard(varve::install_hooks);
}
}
#pragma GCC visibility pop
