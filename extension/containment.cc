#include "extension/containment.h"

#include <map>
#include <sstream>

#include "common/posix.h"
#include "common/settings.h"
#include "extension/pg/guard.h"
#include "extension/pg/registered_workers.h"

extern "C" {
#include <access/htup_details.h>
#include <catalog/pg_language.h>
#include <catalog/pg_proc.h>
#include <foreign/fdwapi.h>
#include <utils/builtins.h>
#include <utils/syscache.h>
}

// The frames that Postgres calls own nothing, so they may ereport.

namespace varve {

char* allowed_workers = nullptr;
bool foreign_writes = true;

namespace {

shmem_request_hook_type next_shmem_request = nullptr;
needs_fmgr_hook_type next_needs_fmgr = nullptr;
fmgr_hook_type next_fmgr = nullptr;
std::map<Oid, PGFunction> wrapped_functions;

bool may_start_workers(const std::string& library) {
  if (library == "postgres" || library == "varve") return true;
  std::string list = allowed_workers;
  std::ranges::replace(list, ',', ' ');
  std::istringstream names(list);
  for (std::string name; names >> name;) {
    if (name == "*" || fs::path(name).stem() == library) return true;
  }
  return false;
}

// By now every library has registered its workers, and none has started.
void on_shmem_request() {
  if (next_shmem_request != nullptr) next_shmem_request();
  pg::guard([] {
    pg::unregister_workers_if([](const BackgroundWorker& worker) {
      const std::string library = fs::path(worker.bgw_library_name).stem();
      if (may_start_workers(library)) return false;
      pg::log(fmt::format("this is a copy, so \"{}\" is not started", worker.bgw_name),
              fmt::format("Add {} to {}, and restart.", library, kAllowedWorkersSetting));
      return true;
    });
  });
}

[[noreturn]] void refuse_foreign(const char* action) {
  ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
          errmsg("varve: this is a copy, so it does not %s", action),
          errdetail("Its foreign servers are those of the original."),
          errhint("Check where they lead, and run ALTER SYSTEM SET %s = on. After a reload, it "
                  "holds for new sessions.",
                  kForeignWritesSetting));
  pg_unreachable();
}

// A wrapper that lacks a callback must go on lacking it.
template <typename Result, typename... Arguments>
void forbid(Result (*&callback)(Arguments...)) {
  if (callback != nullptr)
    callback = [](Arguments...) -> Result { refuse_foreign("write to foreign tables"); };
}

Datum call_wrapped(FunctionCallInfo fcinfo) {
  return wrapped_functions[fcinfo->flinfo->fn_oid](fcinfo);
}

Datum call_handler(FunctionCallInfo fcinfo) {
  // Some wrappers return a static one.
  auto* routine = static_cast<FdwRoutine*>(palloc(sizeof(FdwRoutine)));
  *routine = *reinterpret_cast<FdwRoutine*>(DatumGetPointer(call_wrapped(fcinfo)));
  forbid(routine->ExecForeignInsert);
  forbid(routine->ExecForeignBatchInsert);
  forbid(routine->ExecForeignUpdate);
  forbid(routine->ExecForeignDelete);
  forbid(routine->ExecForeignTruncate);
  forbid(routine->IterateDirectModify);
  return PointerGetDatum(routine);
}

// Nothing tells dblink's reads from its writes, nor this server's address from the original's.
Datum call_dblink(FunctionCallInfo) { refuse_foreign("use dblink"); }

// Null for all but the handlers of foreign-data wrappers, and the functions with which dblink
// connects.
PGFunction wrapper_for(Oid function) {
  HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
  if (!HeapTupleIsValid(tuple)) return nullptr;
  const auto* row = reinterpret_cast<Form_pg_proc>(GETSTRUCT(tuple));
  PGFunction wrapper = row->prorettype == FDW_HANDLEROID ? call_handler : nullptr;
  if (row->prolang == ClanguageId && row->pronargs > 0) {
    bool is_null = false;
    char* symbol =
        TextDatumGetCString(SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_prosrc, &is_null));
    const std::string_view name = symbol;
    if (name == "dblink_connect" || name == "dblink_record" || name == "dblink_exec")
      wrapper = call_dblink;
    pfree(symbol);
  }
  ReleaseSysCache(tuple);
  return wrapper;
}

bool needs_wrapping(Oid function) {
  return (next_needs_fmgr != nullptr && next_needs_fmgr(function)) ||
         (!foreign_writes && wrapper_for(function) != nullptr);
}

void on_function_call(FmgrHookEventType event, FmgrInfo* function, Datum* state) {
  if (next_fmgr != nullptr) next_fmgr(event, function, state);
  if (event != FHET_START || foreign_writes) return;
  const PGFunction wrapper = wrapper_for(function->fn_oid);
  if (wrapper == nullptr || function->fn_addr == wrapper) return;
  pg::guard([&] { wrapped_functions[function->fn_oid] = function->fn_addr; });
  function->fn_addr = wrapper;
}

}  // namespace

void install_containment() {
  next_shmem_request = std::exchange(shmem_request_hook, on_shmem_request);
  next_needs_fmgr = std::exchange(needs_fmgr_hook, needs_wrapping);
  next_fmgr = std::exchange(fmgr_hook, on_function_call);
}

}  // namespace varve
