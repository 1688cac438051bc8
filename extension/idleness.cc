#include "extension/idleness.h"

#include <atomic>
#include <chrono>
#include <csignal>

#include "extension/pg/guard.h"
#include "extension/pg/port.h"
#include "extension/pg/shared_memory.h"

extern "C" {
#include <access/xlogrecovery.h>
}

namespace varve {
namespace {

struct Clients {
  std::atomic<uint64_t> came = 0;
  std::atomic<uint64_t> went = 0;
};

pg::Shared<Clients> clients;
decltype(ClientAuthentication_hook) next_authentication = nullptr;

void on_authentication(Port* port, int status) {
  if (next_authentication != nullptr) next_authentication(port, status);
  if (status != STATUS_OK) return;
  on_proc_exit([](int, Datum) { ++clients->went; }, 0);
  ++clients->came;
}

}  // namespace

void watch_clients() {
  next_authentication = std::exchange(ClientAuthentication_hook, on_authentication);
}

void reset_clients() { clients.reset(); }

void stop_if_idle() {
  static uint64_t last_gone = 0;
  static auto busy_at = std::chrono::steady_clock::now();
  const auto time = std::chrono::steady_clock::now();
  const uint64_t gone = clients->went;
  const bool is_starting = RecoveryInProgress() && !HotStandbyActive();
  if (std::exchange(last_gone, gone) != gone || clients->came != gone || is_starting)
    busy_at = time;
  if (idle_timeout_s == 0 || time < busy_at + std::chrono::seconds(idle_timeout_s)) return;

  pg::log(fmt::format("stopping, after {} s with no client", idle_timeout_s));
  busy_at = time;
  ::kill(PostmasterPid, SIGTERM);  // A smart shutdown, so a client that has just come may finish.
}

}  // namespace varve
