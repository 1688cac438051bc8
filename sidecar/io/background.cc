#include "sidecar/io/background.h"

#include <atomic>
#include <chrono>
#include <utility>

namespace varve::io {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kQuietAfter{20};

thread_local Urgency thread_urgency = Urgency::kNow;

std::atomic<SteadyClock::time_point> last_foreground_read;

}  // namespace

Background::Background(Urgency urgency) : outer_(std::exchange(thread_urgency, urgency)) {}

Background::~Background() { thread_urgency = outer_; }

Urgency Background::urgency() { return thread_urgency; }

void Background::note_read() {
  if (thread_urgency != Urgency::kBackground)
    last_foreground_read.store(SteadyClock::now(), std::memory_order_relaxed);
}

bool Background::gives_way() {
  return thread_urgency == Urgency::kBackground &&
         SteadyClock::now() < last_foreground_read.load() + kQuietAfter;
}

}  // namespace varve::io
