// The servers that the sidecar runs: started when they are wanted, put to sleep when they are idle
// or room is needed, and restarted after a crash.
#pragma once

#include <condition_variable>
#include <future>
#include <list>
#include <thread>

#include "sidecar/compute/connection.h"
#include "sidecar/compute/supervised_start.h"

namespace varve::compute {

struct ServerLimits {
  std::chrono::microseconds idle_timeout{};  // 0 for never.
  uint64_t servers = 0;
  uint64_t memory_bytes = 0;  // 0 for half of the host's.
};

// A moment that has a server of its own.
struct PastMoment {
  BranchRef ref;
  std::string branch_id;
  Lsn lsn;
  // The sidecar's own reads share no server with clients, who could disturb it.
  bool is_for_clients = false;
};

struct Supervised {
  using Clock = std::chrono::steady_clock;
  enum class State { kStarting, kAwake, kStopping, kGone };

  std::string key;
  BranchRef ref;  // For the past, a temporary branch.
  std::optional<PastMoment> past;
  State state = State::kStarting;
  std::exception_ptr failure;  // Of its start.
  RunningServer server;
  UniqueFd process;

  int holders = 0;
  uint64_t uses = 0;  // 0 while only strangers have come.
  Time started_at = now();
  Time used_at = now();
  std::optional<Clock::time_point> idle_since;
  Clock::time_point reviewed_at;
  bool is_under_review = false;
  int crashes = 0;  // In a row, each soon after a start.
  uint64_t memory_bytes = 0;
};

class Supervisor {
 public:
  // Keeps a server awake. It must not outlive the supervisor.
  using Hold = std::shared_ptr<const RunningServer>;
  // A stranger has shown no password yet, and keeps nothing awake.
  enum class Visitor { kKnown, kStranger };

  struct Stats {
    tenant::Histogram wake_us;
    std::atomic<uint64_t> sleeps = 0;
    std::atomic<uint64_t> crashes = 0;
  };
  struct Listing {
    BranchRef ref;
    Lsn past;  // 0 for a primary.
    pid_t pid;
    Time started_at;
    Time used_at;
    uint64_t memory_bytes;
    fs::path log_file;
  };

  // Adopts the servers that the last sidecar left.
  Supervisor(tenant::Registry& registry, const SigningKey& key, const ServerLimits& limits);
  ~Supervisor();

  const SupervisedStarter& starter() const { return starter_; }
  const Stats& stats() const { return stats_; }
  std::vector<Listing> list() const;
  void set_limits(const ServerLimits& limits);
  // Stops the servers that have no clients. The others wait for the next sidecar.
  void shut_down();

  // A primary that was started by hand is returned as it is, and may not be ready.
  Hold wake(const BranchRef& ref, Visitor visitor = Visitor::kKnown);
  Hold wake(const PastMoment& moment);

  // Stops the branch's server, and starts none while the result lives. Unless it `interrupts`,
  // a server with clients stays.
  std::shared_ptr<void> pause(const BranchRef& ref, bool interrupts);
  // Stops its past servers, and those of its primaries that have no clients. With no name, every
  // tenant's.
  void release_tenant(const std::string& tenant);

  // The role's stored password, or an empty one, if that is known without waking the branch.
  std::optional<std::string> verifier_while_asleep(const BranchRef& ref, const std::string& role);

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Entry = std::shared_ptr<Supervised>;
  // What a branch had when it went to sleep.
  struct Verifiers {
    std::string branch_id;
    Lsn head;
    std::map<std::string, std::string> by_role;
  };
  enum class Spare { kNothing, kClients, kAnyUse };

  // Those that take the lock may let go of it for a while.
  Hold wake(Lock& lock, const Entry& wanted, Visitor visitor);
  Hold hold(const Entry& entry, Visitor visitor);
  void start(Lock& lock, const Entry& entry, bool may_supersede);
  void settle(Supervised& entry, const RunningServer& server);
  bool is_over_limits(uint64_t more_servers) const;
  bool evict(Lock& lock);
  bool try_to_stop(Lock& lock, const Entry& entry, Spare spare);
  void stop(const Supervised& entry, std::chrono::seconds patience);
  void forget(Lock& lock, const Entry& entry);
  void adopt(const BranchRef& ref);

  void watch(const std::stop_token& stop);
  void review(Lock& lock, const Entry& entry);
  void notice_end(Lock& lock, const Entry& entry);
  std::chrono::microseconds timeout_of(const Supervised& entry) const;

  tenant::Registry& registry_;
  SupervisedStarter starter_;
  Stats stats_;
  std::stop_source stopping_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  ServerLimits limits_;
  std::map<std::string, Entry> entries_;
  std::multiset<std::string> paused_;
  std::map<std::string, Verifiers> verifiers_;
  std::jthread watcher_;
};

}  // namespace varve::compute
