// What the supervisor does by itself: it finds the servers that are idle, too large or dead.
#include <fstream>

#include "sidecar/compute/servers.h"
#include "sidecar/compute/supervisor.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::compute {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::microseconds kWatchInterval = 50ms;
constexpr std::chrono::microseconds kLongestReviewInterval = 10s;
constexpr std::chrono::microseconds kStrangersTimeout = 10s;
constexpr std::chrono::microseconds kLongestPastTimeout = 5min;
constexpr int kMostCrashesInARow = 3;
constexpr auto kTimeToProveStable = 1min;

// Of the postmaster and its children, with each shared page counted once.
uint64_t proportional_memory(pid_t postmaster) {
  std::vector<pid_t> pids{postmaster};
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", postmaster));
  for (pid_t child = 0; children >> child;) pids.push_back(child);
  uint64_t total_kb = 0;
  for (const pid_t pid : pids) {
    std::ifstream figures(fmt::format("/proc/{}/smaps_rollup", pid));
    std::string word;
    while (figures >> word && word != "Pss:") {
    }
    if (uint64_t kb = 0; figures >> kb) total_kb += kb;
  }
  return total_kb << 10;
}

// A server that was told to stop removes this, even if it was told to stop at once.
bool has_crashed(const BranchRef& ref) {
  try {
    const auto directory = ComputeDirectory::last_used(ref);
    return is_supervised(ref) && directory && !directory->pid_file()[kPidLine].empty() &&
           !directory->server();
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

std::chrono::microseconds Supervisor::timeout_of(const Supervised& entry) const {
  const auto timeout = limits_.idle_timeout == 0s ? std::chrono::years(100) : limits_.idle_timeout;
  if (entry.uses == 0) return std::min(timeout, kStrangersTimeout);
  return entry.past ? std::min(timeout, kLongestPastTimeout) : timeout;
}

void Supervisor::watch(const std::stop_token& stop) {
  io::name_thread("varve servers");
  std::list<std::future<void>> reviews;
  Lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !entries_.empty(); }) && !stop.stop_requested()) {
    for (const auto& [key, each] : entries_) {
      if (each->state != Supervised::State::kAwake || each->is_under_review) continue;
      const bool has_ended = !each->process || wait_until_readable(each->process.get(), 0ms);
      const auto interval = std::min(timeout_of(*each) / 8, kLongestReviewInterval);
      if (!has_ended && Supervised::Clock::now() < each->reviewed_at + interval) continue;
      each->is_under_review = true;
      reviews.push_back(std::async(std::launch::async, [this, entry = each, has_ended] {
        Lock own(mutex_);
        has_ended ? notice_end(own, entry) : review(own, entry);
        entry->reviewed_at = Supervised::Clock::now();
        entry->is_under_review = false;
      }));
    }
    changed_.wait_for(lock, stop, kWatchInterval, [] { return false; });
    reviews.remove_if(
        [](const auto& each) { return each.wait_for(0s) == std::future_status::ready; });
  }
  lock.unlock();
}

void Supervisor::review(Lock& lock, const Entry& entry) {
  const uint64_t uses = entry->uses;
  const bool is_held = entry->holders > 0;
  const bool may_have_clients = !entry->past || entry->past->is_for_clients;
  lock.unlock();
  const uint64_t memory = proportional_memory(entry->server.pid);
  const bool has_clients =
      is_held || (may_have_clients && find_use(entry->server) == Use::kClients);
  lock.lock();
  entry->memory_bytes = memory;
  if (has_clients || entry->uses != uses) {
    entry->used_at = now();
    entry->idle_since.reset();
  } else if (!entry->idle_since) {
    entry->idle_since = Supervised::Clock::now();
  } else if (Supervised::Clock::now() - *entry->idle_since >= timeout_of(*entry)) {
    try_to_stop(lock, entry, Spare::kAnyUse);
  }
  const auto is_stopping = [](const auto& each) {
    return each.second->state == Supervised::State::kStopping;
  };
  if (is_over_limits(0) && std::ranges::none_of(entries_, is_stopping)) evict(lock);
}

void Supervisor::notice_end(Lock& lock, const Entry& entry) {
  if (entry->state != Supervised::State::kAwake) return;
  const bool crashed = !entry->past && (entry->server.pid == 0 || has_crashed(entry->ref));
  const int crashes = now() - entry->started_at < kTimeToProveStable ? entry->crashes + 1 : 1;
  const bool restarts = crashed && crashes <= kMostCrashesInARow && !paused_.contains(entry->key);
  if (crashed) {
    ++stats_.crashes;
    log::warn("the server of {} has crashed, and {}", entry->ref.text(),
              restarts ? "is restarted" : "is left until a client wants it");
  }
  if (!restarts) return forget(lock, entry);
  entry->state = Supervised::State::kGone;
  try {
    start(lock,
          std::make_shared<Supervised>(Supervised{
              .key = entry->key, .ref = entry->ref, .uses = entry->uses, .crashes = crashes}),
          false);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
}

}  // namespace varve::compute
