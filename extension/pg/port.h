// A backend's connection to its client.
#pragma once

#include "extension/pg/postgres.h"

// These would need the headers of each library that Postgres authenticates with. The fields of
// Port that depend on them come after all that we use.
#undef ENABLE_GSS
#undef USE_OPENSSL

extern "C" {
#include <libpq/libpq.h>
#include <storage/latch.h>

extern void (*ClientAuthentication_hook)(Port*, int);
}

namespace varve::pg {

// For when the client's descriptor has been replaced. The order is the one that pqcomm.c relies on.
inline void watch_client_socket() {
  FreeWaitEventSet(FeBeWaitSet);
#if PG_VERSION_NUM >= 170000
  FeBeWaitSet = CreateWaitEventSet(nullptr, FeBeWaitSetNEvents);
#else
  FeBeWaitSet = CreateWaitEventSet(TopMemoryContext, FeBeWaitSetNEvents);
#endif
  AddWaitEventToSet(FeBeWaitSet, WL_SOCKET_WRITEABLE, MyProcPort->sock, nullptr, nullptr);
  AddWaitEventToSet(FeBeWaitSet, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, nullptr);
  AddWaitEventToSet(FeBeWaitSet, WL_POSTMASTER_DEATH, PGINVALID_SOCKET, nullptr, nullptr);
}

}  // namespace varve::pg
