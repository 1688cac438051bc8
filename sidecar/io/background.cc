#include "sidecar/io/background.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace varve::io {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kOfferInterval{40};
constexpr std::chrono::seconds kLongestOfferInterval{1};
constexpr std::chrono::microseconds kQuickCommit{200};
constexpr std::chrono::microseconds kLongestWaitForCommits{500};

thread_local Urgency thread_urgency = Urgency::kNow;

std::atomic<SteadyClock::time_point> foreground_until;
std::atomic<SteadyClock::time_point> committed_at;
std::atomic<SteadyClock::time_point> committed_quickly_at;

std::mutex commits_mutex;
std::condition_variable commits_ended;
int commits_on_device = 0;

}  // namespace

Committing::Committing() {
  const std::lock_guard lock(commits_mutex);
  ++commits_on_device;
}

Committing::~Committing() {
  if (const auto now = SteadyClock::now(); now < began_at_ + kQuickCommit)
    committed_quickly_at.store(now, std::memory_order_relaxed);
  std::unique_lock lock(commits_mutex);
  if (--commits_on_device > 0) return;
  lock.unlock();
  commits_ended.notify_all();
}

Background::Background(Urgency urgency) : outer_(std::exchange(thread_urgency, urgency)) {}

Background::~Background() { thread_urgency = outer_; }

Urgency Background::urgency() { return thread_urgency; }

void Background::note_foreground(std::chrono::milliseconds lasts) {
  if (thread_urgency == Urgency::kBackground) return;
  if (const auto until = SteadyClock::now() + lasts; until > foreground_until.load())
    foreground_until.store(until, std::memory_order_relaxed);
}

void Background::note_commit() {
  note_foreground();
  committed_at.store(SteadyClock::now(), std::memory_order_relaxed);
}

bool Background::has_commits() { return SteadyClock::now() < committed_at.load() + kUsualLull; }

bool Background::has_quick_commits() {
  return SteadyClock::now() < committed_quickly_at.load() + kUsualLull;
}

void Background::let_commits_finish() {
  if (thread_urgency != Urgency::kBackground || !has_quick_commits()) return;
  std::unique_lock lock(commits_mutex);
  commits_ended.wait_for(lock, kLongestWaitForCommits, [] { return commits_on_device == 0; });
}

bool Background::gives_way() {
  return thread_urgency == Urgency::kBackground && SteadyClock::now() < foreground_until.load();
}

void Background::offer_core() {
  thread_local SteadyClock::time_point next_offer;
  if (thread_urgency != Urgency::kBackground) return;
  const auto offered = SteadyClock::now();
  if (offered < next_offer || !gives_way()) return;
  std::this_thread::yield();
  // We go on for as long as we were away, so a busy host can at worst halve our share.
  const auto back = SteadyClock::now();
  next_offer = back + std::clamp<SteadyClock::duration>(back - offered, kOfferInterval,
                                                        kLongestOfferInterval);
}

}  // namespace varve::io
