#include "extension/pg/standby.h"

#include <endian.h>
#include <sys/eventfd.h>

#include "extension/pg/guard.h"

extern "C" {
#include <access/transam.h>
#include <access/xlogrecovery.h>
#include <postmaster/startup.h>
#include <replication/walreceiver.h>
#include <storage/proc.h>
#include <utils/timestamp.h>
}

namespace varve::pg {
namespace {

WalFetcher fetch_wal = nullptr;

// The receiver has one connection for its life.
struct Feed {
  Lsn next;
  uint64_t xmin = 0;
  std::string wal;
  std::string message;
  bool has_answered = false;
  int always_ready = -1;
};
Feed* feed = nullptr;

// As a WAL sender would frame it: WAL, or else a keepalive.
void fetch_message() {
  const Lsn end = fetch_wal(feed->next, feed->xmin, feed->wal);
  feed->message = feed->wal.empty() ? "k" : "w";
  if (!feed->wal.empty()) append(feed->message, htobe64(feed->next.value));
  append(feed->message, htobe64(end.value));
  append(feed->message, htobe64(GetCurrentTimestamp()));
  feed->message += feed->wal.empty() ? std::string(1, '\0') : feed->wal;
  feed->next = feed->next + feed->wal.size();
}

// The receiver passes WAL on only when it finds no more, so every other call says so.
int on_receive(WalReceiverConn*, char** buffer, pgsocket* wait_for) {
  *wait_for = feed->always_ready;
  feed->has_answered = !feed->has_answered;
  if (!feed->has_answered) return 0;
  guard(fetch_message);
  *buffer = feed->message.data();
  return static_cast<int>(feed->message.size());
}

// Of its replies, only the feedback matters: a letter, a time, and then an xid and its epoch.
void on_send(WalReceiverConn*, const char* message, int size) {
  std::array<uint32_t, 2> xid_and_epoch{};
  if (size < 17 || message[0] != 'h') return;
  std::memcpy(xid_and_epoch.data(), message + 9, sizeof xid_and_epoch);
  const uint32_t xid = be32toh(xid_and_epoch[0]);
  feed->xmin = TransactionIdIsNormal(xid) ? uint64_t{be32toh(xid_and_epoch[1])} << 32 | xid : 0;
}

WalReceiverConn* open_feed() {
  if (MyBackendType != B_WAL_RECEIVER)
    ereport(ERROR, errmsg("varve: a replica has no primary to connect to"));
  feed = guard([] { return new Feed{.always_ready = ::eventfd(1, EFD_CLOEXEC)}; });
  return reinterpret_cast<WalReceiverConn*>(feed);
}

}  // namespace

void process_replica_interrupts() {
  if (CritSectionCount > 0) return;
#if PG_VERSION_NUM >= 180000
  if (MyBackendType == B_STARTUP) ProcessStartupProcInterrupts();
  CHECK_FOR_INTERRUPTS();
#else
  if (MyBackendType == B_STARTUP) HandleStartupProcInterrupts();
  if (MyBackendType == B_WAL_RECEIVER) ProcessWalRcvInterrupts();
#endif
}

void hold_back_vacuum(uint64_t xmin) {
  static uint64_t held = 0;
  static bool is_counted = false;
  if (std::exchange(held, xmin) == xmin) return;
  call([&] {
    if (!std::exchange(is_counted, true)) {
      // A worker with no database is not otherwise among the processes that horizons come from.
      MyProc->statusFlags |= PROC_AFFECTS_ALL_HORIZONS;
      InitProcessPhase2();
    }
    const uint64_t next = U64FromFullTransactionId(ReadNextFullTransactionId());
    const bool is_recent = xmin <= next && next - xmin < INT32_MAX;
    MyProc->xmin = is_recent && TransactionIdIsNormal(static_cast<TransactionId>(xmin))
                       ? static_cast<TransactionId>(xmin)
                       : InvalidTransactionId;
  });
}

void feed_wal_receiver(WalFetcher fetcher) {
  fetch_wal = fetcher;
  // Loaded now, or the receiver would load it over ours.
  call([] { load_file("libpqwalreceiver", false); });
  static WalReceiverFunctionsType ours = *WalReceiverFunctions;
  ours.walrcv_connect = [](auto...) { return open_feed(); };
  ours.walrcv_get_conninfo = [](auto...) { return pstrdup("varve"); };
  ours.walrcv_get_senderinfo = [](WalReceiverConn*, char** host, int* port) {
    *host = nullptr;
    *port = 0;
  };
  ours.walrcv_identify_system = [](WalReceiverConn*, TimeLineID* timeline) {
    GetXLogReplayRecPtr(timeline);
    return psprintf(UINT64_FORMAT, GetSystemIdentifier());
  };
  ours.walrcv_readtimelinehistoryfile = [](WalReceiverConn*, TimeLineID timeline, char**, char**,
                                           int*) {
    ereport(ERROR, errmsg("varve: pg_wal lacks the history file of timeline %u", timeline));
  };
  ours.walrcv_startstreaming = [](WalReceiverConn*, const WalRcvStreamOptions* options) {
    feed->next = {options->startpoint};
    return true;
  };
  ours.walrcv_receive = on_receive;
  ours.walrcv_send = on_send;
  ours.walrcv_endstreaming = [](auto...) {};
  ours.walrcv_disconnect = [](auto...) {};
  WalReceiverFunctions = &ours;
}

}  // namespace varve::pg
