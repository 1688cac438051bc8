#include "extension/routing.h"

#include <fcntl.h>
#include <netdb.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/channel.h"
#include "common/handoff.h"
#include "extension/pg/guard.h"
#include "extension/pg/patch.h"
#include "extension/pg/port.h"

extern "C" {
#include <catalog/pg_authid.h>
#include <utils/builtins.h>
#include <utils/syscache.h>
#include <utils/timestamp.h>
}

namespace varve {
namespace {

// The router has the last word, in admit_routed_client(). No rule for local clients can match.
constexpr std::string_view kRoutedRules =
    "host all all all trust\nhost replication all all trust\n";

ssize_t (*next_recv)(int, void*, size_t, int) = nullptr;
decltype(ClientAuthentication_hook) next_admission = nullptr;

bool has_looked_for_router = false;
std::optional<handoff::Greeting> greeting;
int router_socket = -1;  // After the client's has taken its place.

void load_routed_rules() {
  const UniqueFd file(::memfd_create("pg_hba.conf", MFD_CLOEXEC));
  std::string path = fmt::format("/proc/self/fd/{}", file.get());
  write_file(path, kRoutedRules);
  char* const own_rules = std::exchange(HbaFileName, path.data());
  ensure(pg::call(load_hba), "the rules for routed clients load");
  HbaFileName = own_rules;
}

void take_client_address(Port& port) {
  port.raddr = {greeting->client, greeting->client_size};
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> service{};
  ensure(::getnameinfo(reinterpret_cast<sockaddr*>(&port.raddr.addr), port.raddr.salen, host.data(),
                       host.size(), service.data(), service.size(),
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
             port.raddr.addr.ss_family != AF_UNIX,
         "a routed client has an address");
  port.remote_host = ::strdup(host.data());
  port.remote_port = ::strdup(service.data());
}

// Only the server's own user is believed, who could read its files anyway.
void look_for_router(Port& port) {
  handoff::Greeting seen;
  const ssize_t size = next_recv(port.sock, &seen, sizeof seen, MSG_PEEK);
  has_looked_for_router = size >= 0;
  if (size != sizeof seen || seen.magic != handoff::kMagic || peer_of(port.sock).uid != ::geteuid())
    return;
  next_recv(port.sock, &greeting.emplace(), sizeof seen, 0);
  pg::guard([&] {
    take_client_address(port);
    load_routed_rules();
  });
}

// The first read is the only moment between a backend's fork and its look at pg_hba.conf.
ssize_t on_recv(int socket, void* into, size_t size, int flags) {
  if (router_socket >= 0) ::close(std::exchange(router_socket, -1));
  if (!has_looked_for_router && MyProcPort != nullptr && socket == MyProcPort->sock &&
      MyProcPort->laddr.addr.ss_family == AF_UNIX) {
    look_for_router(*MyProcPort);
    if (!has_looked_for_router) return -1;
  }
  return next_recv(socket, into, size, flags);
}

// These frames own nothing, so they may ereport.

// Returns whether the role's password has expired.
bool send_verifier(const char* role) {
  const char* verifier = "";
  bool has_expired = false;
  if (HeapTuple row = SearchSysCache1(AUTHNAME, CStringGetDatum(role))) {
    bool is_null = false;
    const Datum until = SysCacheGetAttr(AUTHNAME, row, Anum_pg_authid_rolvaliduntil, &is_null);
    has_expired = !is_null && DatumGetTimestampTz(until) < GetCurrentTimestamp();
    const Datum stored = SysCacheGetAttr(AUTHNAME, row, Anum_pg_authid_rolpassword, &is_null);
    if (!is_null) verifier = TextDatumGetCString(stored);
    ReleaseSysCache(row);
  }
  pq_putmessage(handoff::kVerifier, verifier, std::strlen(verifier));
  pq_flush();
  return has_expired;
}

void await_verdict(int socket) {
  while ((WaitLatchOrSocket(MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_EXIT_ON_PM_DEATH,
                            socket, -1, WAIT_EVENT_CLIENT_READ) &
          WL_SOCKET_READABLE) == 0) {
    ResetLatch(MyLatch);
    CHECK_FOR_INTERRUPTS();
  }
}

bool swap_in_client(Port& port) {
  const UniqueFd client = channel::receive_descriptor(UniqueFd(::dup(port.sock)));
  if (!client) return false;
  router_socket = ::fcntl(port.sock, F_DUPFD_CLOEXEC, 0);
  port.laddr.salen = sizeof port.laddr.addr;
  if (::dup3(client.get(), port.sock, O_CLOEXEC) < 0 ||
      ::getsockname(port.sock, reinterpret_cast<sockaddr*>(&port.laddr.addr), &port.laddr.salen) <
          0)
    throw Error::system("could not take the client's socket");
  return true;
}

void admit_routed_client(Port* port) {
  const bool has_expired = send_verifier(port->user_name);
  await_verdict(port->sock);
  if (!pg::guard([&] { return swap_in_client(*port); })) proc_exit(0);
  pg::watch_client_socket();
  if (has_expired) {
    ereport(FATAL, errcode(ERRCODE_INVALID_PASSWORD),
            errmsg("the password of user \"%s\" has expired", port->user_name));
  }
  pq_setkeepalivesidle(tcp_keepalives_idle, port);
  pq_setkeepalivesinterval(tcp_keepalives_interval, port);
  pq_setkeepalivescount(tcp_keepalives_count, port);
  pq_settcpusertimeout(tcp_user_timeout, port);
}

void on_admission(Port* port, int status) {
  if (greeting && status == STATUS_OK) admit_routed_client(port);
  if (next_admission != nullptr) next_admission(port, status);
}

// Anyone can turn default_transaction_read_only off, and others share this server.
void refuse_writes_to_the_past(XactEvent event, void*) {
  if ((event != XACT_EVENT_PRE_COMMIT && event != XACT_EVENT_PRE_PREPARE) || !greeting ||
      greeting->is_read_only == 0 || GetTopTransactionIdIfAny() == InvalidTransactionId)
    return;
  ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
          errmsg("varve: the past cannot be changed"), errhint("Make a branch of this moment."));
}

}  // namespace

void take_routed_clients() {
  next_recv = pg::intercept("recv", on_recv);
  next_admission = std::exchange(ClientAuthentication_hook, on_admission);
  RegisterXactCallback(refuse_writes_to_the_past, nullptr);
}

}  // namespace varve
