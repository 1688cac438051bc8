#include "sidecar/placement/uploader.h"

#include <algorithm>

#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::placement {
namespace {

using namespace std::chrono_literals;

constexpr auto kRoundCheckInterval = 50ms;
constexpr size_t kMaxRounds = 8;
constexpr auto kLastRoundsTimeout = 5s;

}  // namespace

Uploader::Uploader(tenant::Registry& registry, Ownership& ownership)
    : registry_(registry),
      ownership_(ownership),
      tier_(registry.require_tier()),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void Uploader::run(const std::stop_token& stop) {
  io::name_thread("varve publish");
  const auto interval = std::min<remote::Clock::duration>(tier_.options.lag / 8, 1s);
  for (remote::Clock::time_point due_at; !stop.stop_requested();
       std::this_thread::sleep_for(kRoundCheckInterval)) {
    const bool had_rounds = !rounds_.empty();
    end_rounds();
    if (!tier_.wants_round.exchange(false) && !had_rounds && remote::Clock::now() < due_at)
      continue;
    due_at = remote::Clock::now() + interval;
    start_rounds([](tenant::Tenant& tenant) {
      return tenant.mirror()->is_due(!tenant.open_branches().empty());
    });
    tier_.evictor.trim();
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): it finds only what misuse of the log would throw.
Uploader::~Uploader() {
  thread_ = {};
  make_last_rounds();
  tier_.bucket.stop();
}

void Uploader::make_last_rounds() {
  std::set<std::string> done;
  const auto deadline = remote::Clock::now() + kLastRoundsTimeout;
  while (tier_.bucket.problem().empty() && remote::Clock::now() < deadline) {
    end_rounds();
    start_rounds([&](tenant::Tenant& tenant) {
      return tenant.mirror()->has_news() && done.insert(tenant.name()).second;
    });
    if (rounds_.empty()) return;
    rounds_.begin()->second.wait_for(kRoundCheckInterval);
  }
}

void Uploader::start_rounds(const std::function<bool(tenant::Tenant&)>& is_wanted) {
  // In turn, so that none starves when there is too little room.
  std::vector<std::string> names = registry_.names();
  std::rotate(names.begin(), std::ranges::upper_bound(names, last_started_), names.end());
  for (const std::string& name : names) {
    if (rounds_.size() == kMaxRounds) return;
    if (rounds_.contains(name) || remote::Clock::now() < unopenable_until_[name]) continue;
    try {
      if (const auto tenant = registry_.find(name);
          !tenant->gate().is_suspended() && is_wanted(*tenant))
        start_round(tenant);
    } catch (const std::exception&) {
      unopenable_until_[name] = remote::Clock::now() + 1s;  // The scheduler reports why.
    }
  }
}

void Uploader::start_round(const std::shared_ptr<tenant::Tenant>& tenant) {
  last_started_ = tenant->name();
  rounds_.emplace(last_started_, std::async(std::launch::async, [this, tenant]() -> std::string {
                    io::name_thread("varve publish");
                    try {
                      ownership_.publish(*tenant);
                      return "";
                    } catch (const std::exception& error) {
                      return tenant->gate().is_suspended() ? "" : error.what();
                    }
                  }));
}

void Uploader::end_rounds() {
  for (auto round = rounds_.begin(); round != rounds_.end();) {
    if (round->second.wait_for(0s) != std::future_status::ready) {
      ++round;
      continue;
    }
    const std::string problem = round->second.get();
    if (problem.empty()) {
      failing_.erase(round->first);
    } else if (failing_.insert(round->first).second) {
      log::warn("cannot upload {}, and will keep trying: {}", round->first, problem);
    }
    round = rounds_.erase(round);
  }
}

}  // namespace varve::placement
