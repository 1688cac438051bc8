// Waking servers, and stopping them. supervisor_watch.cc has what happens by itself.
#include "sidecar/compute/supervisor.h"

#include <unistd.h>

#include <csignal>

#include "sidecar/compute/servers.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/process.h"

namespace varve::compute {
namespace {

using State = Supervised::State;

// A stop that is cut short empties unlogged tables, which a rewind does anyway.
constexpr std::chrono::seconds kCleanStopTimeout{300};
constexpr std::chrono::seconds kForcedStopTimeout{10};
constexpr std::chrono::milliseconds kNoWait{0};
constexpr size_t kMostVerifiersKept = 1000;

bool is_in_flux(const Supervised& entry) {
  return entry.state == State::kStarting || entry.state == State::kStopping;
}

std::optional<std::map<std::string, std::string>> read_verifiers(const RunningServer& server) {
  try {
    std::map<std::string, std::string> found;
    for (const auto& row : Connection(server, std::chrono::seconds(5))
                               .query(fmt::format("SELECT rolname, rolpassword::varchar(300) "
                                                  "FROM pg_catalog.pg_authid "
                                                  "WHERE rolpassword IS NOT NULL LIMIT {}",
                                                  kMostVerifiersKept)))
      found[row.at(0).value_or("")] = row.at(1).value_or("");
    if (found.size() < kMostVerifiersKept) return found;
  } catch (const Error&) {
    // The next stranger wakes it, to find out.
  }
  return std::nullopt;
}

}  // namespace

Supervisor::Supervisor(tenant::Registry& registry, const SigningKey& key,
                       const ServerLimits& limits)
    : registry_(registry), starter_(registry, key) {
  set_limits(limits);
  for (const BranchRef& ref : starter_.find_supervised()) {
    try {
      adopt(ref);
    } catch (const std::exception& error) {
      log::warn("could not adopt the server of {}: {}", ref.text(), error.what());
    }
  }
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

Supervisor::~Supervisor() { stopping_.request_stop(); }

void Supervisor::adopt(const BranchRef& ref) {
  // A group's tenant may be anywhere by now, and its new primary ends temporary branches.
  if (const auto tenant = registry_.is_in_group() ? nullptr : registry_.find(ref.tenant);
      tenant && tenant->record_named(ref.branch).temporary()) {
    tenant->remove(ref.branch, true);
    return starter_.clean_up(ref);
  }
  // Unless it is ready, the watcher sees to it as after a crash.
  const auto entry =
      std::make_shared<Supervised>(Supervised{.key = ref.text(), .ref = ref, .uses = 1});
  const auto server = find_server(ref);
  settle(*entry, server && server->ready ? *server : RunningServer());
  entries_[entry->key] = entry;
}

void Supervisor::set_limits(const ServerLimits& limits) {
  const std::lock_guard lock(mutex_);
  limits_ = limits;
  if (limits_.memory_bytes == 0)
    limits_.memory_bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) / 2;
}

std::vector<Supervisor::Listing> Supervisor::list() const {
  const std::lock_guard lock(mutex_);
  std::vector<Listing> all;
  for (const auto& [key, each] : entries_) {
    if (each->state == State::kStarting || !each->process) continue;
    all.push_back({each->past ? each->past->ref : each->ref, each->past ? each->past->lsn : Lsn{},
                   each->server.pid, each->started_at, each->used_at, each->memory_bytes,
                   ComputeDirectory(each->server.directory).log_file()});
  }
  return all;
}

Supervisor::Hold Supervisor::wake(const BranchRef& ref, Visitor visitor) {
  if (const auto server = is_supervised(ref) ? std::nullopt : find_server(ref);
      server && !is_supervised(ref))
    return std::make_shared<RunningServer>(*server);
  Lock lock(mutex_);
  return wake(lock, std::make_shared<Supervised>(Supervised{ref.text(), ref}), visitor);
}

Supervisor::Hold Supervisor::wake(const PastMoment& moment) {
  const std::string key = fmt::format("{}@{} {} {}", moment.ref.text(), moment.lsn,
                                      moment.branch_id, moment.is_for_clients);
  Lock lock(mutex_);
  return wake(lock, std::make_shared<Supervised>(Supervised{key, {}, moment}), Visitor::kKnown);
}

Supervisor::Hold Supervisor::wake(Lock& lock, const Entry& wanted, Visitor visitor) {
  for (;;) {
    if (stopping_.stop_requested())
      throw Error(Code::kUnavailable, "the sidecar is stopping").with_hint("Try again.");
    const auto found = entries_.find(wanted->key);
    const Entry entry = found == entries_.end() ? nullptr : found->second;
    if (paused_.contains(wanted->key)) {
      changed_.wait(lock);
    } else if (entry && is_in_flux(*entry)) {
      changed_.wait(lock, [&] { return !is_in_flux(*entry); });
      if (entry->failure) std::rethrow_exception(entry->failure);
    } else if (entry && (!entry->process || wait_until_readable(entry->process.get(), kNoWait))) {
      notice_end(lock, entry);
    } else if (entry) {
      return hold(entry, visitor);
    } else if (!is_over_limits(1)) {
      start(lock, wanted, visitor == Visitor::kKnown);
      return hold(wanted, visitor);
    } else if (!evict(lock) && is_over_limits(1) && !entries_.contains(wanted->key)) {
      throw Error(Code::kExhausted, "there is no room for another server: all {} are in use",
                  entries_.size())
          .with_hint("Close some connections, or raise router.max_servers or router.memory_limit.");
    }
  }
}

Supervisor::Hold Supervisor::hold(const Entry& entry, Visitor visitor) {
  if (visitor == Visitor::kStranger) return {entry, &entry->server};
  ++entry->holders;
  ++entry->uses;
  return {&entry->server, [this, entry](const RunningServer*) {
            const std::lock_guard lock(mutex_);
            --entry->holders;
            entry->used_at = now();
            entry->idle_since.reset();
          }};
}

void Supervisor::start(Lock& lock, const Entry& entry, bool may_supersede) {
  const auto began = Supervised::Clock::now();
  entries_[entry->key] = entry;
  lock.unlock();
  try {
    if (const auto& past = entry->past) {
      const auto tenant = registry_.find(past->ref.tenant);
      const std::string id = tenant->create(
          {.from = past->ref.branch, .point = past->lsn, .is_exact = true}, [] { return false; });
      entry->ref = {past->ref.tenant, tenant->record_of(id).name()};
      if (tenant->record_of(id).base_id() != past->branch_id)
        throw Error(Code::kSuperseded, "{} has been reset or restored", past->ref.text());
    }
    const RunningServer server = starter_.start(entry->ref, may_supersede, stopping_.get_token());
    if (entry->past) roll_back_prepared(server);
    stats_.wake_us.add((Supervised::Clock::now() - began) / std::chrono::microseconds(1));
    lock.lock();
    settle(*entry, server);
    verifiers_.erase(entry->key);
  } catch (...) {
    if (!lock) lock.lock();
    entry->failure = std::current_exception();
    forget(lock, entry);
    throw;
  }
}

void Supervisor::settle(Supervised& entry, const RunningServer& server) {
  entry.server = server;
  if (server.pid > 0) entry.process = io::watch_process(server.pid);
  entry.state = State::kAwake;
  entry.used_at = now();
  changed_.notify_all();
}

bool Supervisor::is_over_limits(uint64_t more_servers) const {
  uint64_t bytes = 0;
  for (const auto& [key, each] : entries_) bytes += each->memory_bytes;
  const uint64_t count = entries_.size() + more_servers;
  // A new one is taken to be like the others. One alone is always allowed.
  return count > limits_.servers ||
         (count > 1 && bytes / entries_.size() * count > limits_.memory_bytes);
}

// Says whether anything has changed that may have made room.
bool Supervisor::evict(Lock& lock) {
  std::vector<Entry> all;
  all.reserve(entries_.size());
  for (const auto& [key, each] : entries_) all.push_back(each);
  std::ranges::sort(all, {}, [](const Entry& each) {
    return std::tuple(each->state != State::kStopping, each->uses > 0, each->used_at);
  });
  // Sessions that have just ended linger for a moment.
  for (int round = 0; round < 2; ++round) {
    if (round > 0) changed_.wait_for(lock, std::chrono::milliseconds(100));
    for (const Entry& entry : all) {
      changed_.wait(lock, [&] { return entry->state != State::kStopping; });
      if (entry->state == State::kGone || try_to_stop(lock, entry, Spare::kAnyUse)) return true;
    }
  }
  return false;
}

bool Supervisor::try_to_stop(Lock& lock, const Entry& entry, Spare spare) {
  if (entry->state != State::kAwake) return false;
  if (spare != Spare::kNothing) {
    if (entry->holders > 0 && spare == Spare::kAnyUse) return false;
    const uint64_t uses = entry->uses;
    lock.unlock();
    Use use = Use::kNone;
    if (!entry->past || entry->past->is_for_clients)
      use = spare == Spare::kClients ? await_no_clients(entry->server) : find_use(entry->server);
    lock.lock();
    if (use == Use::kClients || (use == Use::kBackground && spare == Spare::kAnyUse) ||
        entry->state != State::kAwake || entry->uses != uses || entry->holders > 0)
      return false;
  }
  entry->state = State::kStopping;
  lock.unlock();
  try {
    stop(*entry, spare == Spare::kNothing ? kForcedStopTimeout : kCleanStopTimeout);
  } catch (const std::exception& error) {
    log::warn("while stopping the server of {}: {}", entry->ref.text(), error.what());
  }
  lock.lock();
  forget(lock, entry);
  return true;
}

void Supervisor::stop(const Supervised& entry, std::chrono::seconds patience) {
  // One that was started by hand may have got there first.
  if (!is_supervised(entry.ref) || !entry.process ||
      wait_until_readable(entry.process.get(), kNoWait))
    return;
  ++stats_.sleeps;
  if (entry.past) return;  // It goes with its branch.
  auto by_role = read_verifiers(entry.server);
  ::kill(entry.server.pid, SIGINT);
  for (std::chrono::seconds waited{1};
       !wait_until_readable(entry.process.get(), std::chrono::seconds(1)); ++waited) {
    // It will finish when the sidecar is back.
    if (stopping_.stop_requested() && waited > 2 * kForcedStopTimeout) return;
    if (waited == patience) log::warn("the server of {} does not stop cleanly", entry.ref.text());
    if (waited >= patience)
      ::kill(entry.server.pid, waited < patience + kForcedStopTimeout ? SIGQUIT : SIGKILL);
  }
  if (!by_role || !registry_.serves(entry.ref.tenant)) return;
  const auto branch = registry_.find(entry.ref.tenant)->branch(entry.ref.branch);
  const std::lock_guard lock(mutex_);
  verifiers_[entry.key] = {branch->id(), branch->head(), std::move(*by_role)};
}

void Supervisor::forget(Lock& lock, const Entry& entry) {
  if (entry->state == State::kAwake) entry->state = State::kStopping;
  lock.unlock();
  try {
    if (entry->past && !entry->ref.branch.empty())
      registry_.find(entry->ref.tenant)->remove(entry->ref.branch, true);
  } catch (const std::exception&) {
    // Its tenant has gone, or will remove it when it is next opened.
  }
  try {
    // The mark of a server that runs on is needed, and a start that failed has removed its own.
    if (!entry->ref.branch.empty() && !find_server(entry->ref)) starter_.clean_up(entry->ref);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
  lock.lock();
  entry->state = State::kGone;
  entries_.erase(entry->key);
  changed_.notify_all();
}

std::shared_ptr<void> Supervisor::pause(const BranchRef& ref, bool interrupts) {
  Lock lock(mutex_);
  const auto place = paused_.insert(ref.text());
  if (const auto found = entries_.find(ref.text()); found != entries_.end()) {
    const Entry entry = found->second;
    changed_.wait(lock, [&] { return !is_in_flux(*entry); });
    try_to_stop(lock, entry, interrupts ? Spare::kNothing : Spare::kClients);
    changed_.wait(lock, [&] { return !is_in_flux(*entry); });
  }
  verifiers_.erase(ref.text());
  return {nullptr, [this, place](void*) {
            const std::lock_guard ending(mutex_);
            paused_.erase(place);
            changed_.notify_all();
          }};
}

void Supervisor::release_tenant(const std::string& tenant) {
  std::vector<std::future<void>> stops;
  const Lock listing(mutex_);  // It is let go before those are waited for.
  for (const auto& [key, each] : entries_) {
    if (!tenant.empty() && !key.starts_with(tenant + '/')) continue;
    stops.push_back(std::async(std::launch::async, [this, entry = each] {
      Lock lock(mutex_);
      changed_.wait(lock, [&] { return !is_in_flux(*entry); });
      try_to_stop(lock, entry, entry->past ? Spare::kNothing : Spare::kClients);
      changed_.wait(lock, [&] { return !is_in_flux(*entry); });
    }));
  }
}

void Supervisor::shut_down() {
  {
    const std::lock_guard lock(mutex_);
    stopping_.request_stop();
    changed_.notify_all();
  }
  watcher_ = {};
  release_tenant("");
}

std::optional<std::string> Supervisor::verifier_while_asleep(const BranchRef& ref,
                                                             const std::string& role) {
  Lock lock(mutex_);
  // Or strangers who keep coming would wake it again at once.
  changed_.wait(lock, [&] {
    const auto entry = entries_.find(ref.text());
    return entry == entries_.end() || entry->second->state != State::kStopping;
  });
  const auto found = verifiers_.find(ref.text());
  if (found == verifiers_.end()) return std::nullopt;
  const auto stored = found->second.by_role.find(role);
  std::string verifier = stored == found->second.by_role.end() ? "" : stored->second;
  const auto as_it_was = std::pair(found->second.branch_id, found->second.head);
  lock.unlock();
  const auto branch = registry_.find(ref.tenant)->branch(ref.branch);
  if (as_it_was != std::pair(branch->id(), branch->head())) return std::nullopt;
  return verifier;
}

}  // namespace varve::compute
