#include "sidecar/io/background.h"

#include <atomic>
#include <chrono>
#include <utility>

namespace varve::io {
namespace {

using SteadyClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kQuietAfter{20};

thread_local bool in_background = false;
std::atomic<SteadyClock::time_point> last_foreground_read;

}  // namespace

Background::Background() : was_background_(std::exchange(in_background, true)) {}

Background::~Background() { in_background = was_background_; }

void Background::note_read() {
  if (!in_background) last_foreground_read.store(SteadyClock::now(), std::memory_order_relaxed);
}

bool Background::gives_way() {
  return in_background && SteadyClock::now() < last_foreground_read.load() + kQuietAfter;
}

}  // namespace varve::io
