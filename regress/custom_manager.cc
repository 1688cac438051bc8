// For the tests: a library with a WAL resource manager of its own, and a function that uses it.
#include "extension/pg/postgres.h"

#pragma GCC visibility push(default)
extern "C" {

#include <access/xloginsert.h>

PG_MODULE_MAGIC;

void _PG_init() {
  static RmgrData manager{.rm_name = "scribbler", .rm_redo = [](XLogReaderState*) {}};
  RegisterCustomRmgr(RM_EXPERIMENTAL_ID, &manager);
}

PG_FUNCTION_INFO_V1(scribble);
Datum scribble(FunctionCallInfo) {
  char byte = 0;
  XLogBeginInsert();
  XLogRegisterData(&byte, 1);
  XLogFlush(XLogInsert(RM_EXPERIMENTAL_ID, 0));
  PG_RETURN_VOID();
}
}
#pragma GCC visibility pop
