#include "sidecar/maintenance/round_robin.h"

#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::maintenance {
namespace {

using namespace std::chrono_literals;

// The pause between rounds is at least this for each tenant, so that idle tenants cost little.
constexpr auto kRestPerTenant = 2ms;
constexpr auto kStepTimeout = 2s;
constexpr auto kStepRetryInterval = 10s;
// Besides those of tenants with limits, which are mostly asleep.
constexpr int kMaxRunningSteps = 4;

}  // namespace

void RoundRobin::run(const std::stop_token& stop, Clock::duration interval) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  const auto rest = [&](Clock::duration time) {
    never.wait_for(lock, stop, time, [] { return false; });
  };
  for (bool was_working = false; !stop.stop_requested();) {
    bool worked = end_steps(stop);
    const std::vector<std::string> names = registry_.names();
    for (const std::string& name : names) {
      for (; is_full() && !stop.stop_requested(); worked |= end_steps(stop)) rest(interval);
      if (stop.stop_requested()) return;
      worked |= give_turn(name, stop);
    }
    if (std::exchange(was_working, worked) && !worked) io::give_back_memory();
    if (!worked) rest(std::max<Clock::duration>(interval, kRestPerTenant * std::ssize(names)));
  }
}

bool RoundRobin::is_full() const {
  return std::ranges::count_if(running_, [](const auto& each) {
           return !each.second.is_limited;
         }) >= kMaxRunningSteps;
}

bool RoundRobin::give_turn(const std::string& name, const std::stop_token& stop) {
  const auto trouble = troubles_.find(name);
  if (running_.contains(name) ||
      (trouble != troubles_.end() && Clock::now() < trouble->second.retry_at))
    return false;
  guard(name, stop, [&] {
    auto tenant = registry_.find(name);
    Step step = plan_(*tenant);
    if (!step) return false;
    const bool is_limited = tenant->share() != nullptr && tenant->share()->is_limited();
    auto begun =
        std::async(std::launch::async, [tenant, step = std::move(step)] { return step(); });
    begun.wait_for(kStepTimeout);
    running_[name] = {std::move(begun), is_limited};
    return false;
  });
  return end_steps(stop);
}

bool RoundRobin::end_steps(const std::stop_token& stop) {
  bool worked = false;
  for (auto each = running_.begin(); each != running_.end();) {
    if (each->second.step.wait_for(0s) != std::future_status::ready) {
      ++each;
      continue;
    }
    worked |= guard(each->first, stop, [&] {
      const bool has_more = each->second.step.get();
      troubles_.erase(each->first);
      return has_more;
    });
    each = running_.erase(each);
  }
  return worked;
}

bool RoundRobin::guard(const std::string& name, const std::stop_token& stop, const Step& step) {
  try {
    return step();
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    // In a group, it may be waiting for a standby.
    const bool must_wait = ours != nullptr && ours->code() == Code::kUnavailable;
    if (stop.stop_requested() || has_left(name) || (must_wait && registry_.is_in_group()))
      return false;
    if (troubles_[name].message != error.what())
      log::error("background work on {}: {}", name, error.what());
    troubles_[name] = {error.what(), Clock::now() + kStepRetryInterval};
    return false;
  }
}

bool RoundRobin::has_left(const std::string& name) const {
  try {
    return !registry_.find(name)->gate().is_open();
  } catch (const Error& error) {
    return error.code() == Code::kNotFound;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace varve::maintenance
