#include "sidecar/io/scheduler.h"

#include <algorithm>
#include <utility>

#include <limits>
#include "sidecar/io/threads.h"

namespace varve::io {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kTurnUnitBytes = 16 << 10;
// What a unit costs in virtual time, by urgency. None is starved, since none costs infinitely much.
constexpr std::array<double, kUrgencies> kPrices{1, 4, 32};
// A flow that pauses for a moment keeps its place, up to this many units.
constexpr double kCreditUnits = 64;
constexpr uint64_t kSmallTurnUnits = 4;
constexpr auto kSharedFor = 100ms;
// A read that a backend waits for is at most 32 pages, and should wait for the disk once.
constexpr size_t kAwaitedPieceBytes = 32 * kTurnUnitBytes;
constexpr size_t kWholeBytes = 1 << 30;
// How much of a limit that was not used can be made up for.
constexpr auto kBurst = 20ms;

thread_local Clock::duration waited_for_turns{};

Clock::duration time_for(uint64_t amount, uint64_t per_second) {
  if (per_second == 0) return {};
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(amount) /
                                                     per_second);
}

}  // namespace

void Share::set_policy(Policy policy) {
  const std::lock_guard lock(scheduler_.mutex_);
  policy_ = policy;
  is_limited_ = policy.max_iops != 0 || policy.max_bytes_per_second != 0;
  ready_at_ = std::min(ready_at_, Clock::now());
  scheduler_.dispatch();
}

size_t Share::piece_bytes(bool is_read) const {
  if (WriteThrough::is_on() && Background::has_quick_commits()) return Background::kPieceBytes / 2;
  if (is_limited_ || Background::gives_way()) return Background::kPieceBytes;
  if (Clock::now() >= scheduler_.shared_until_.load()) return kWholeBytes;
  return is_read && Background::urgency() == Urgency::kNow ? kAwaitedPieceBytes
                                                           : Background::kPieceBytes;
}

void Share::note_unscheduled_work() {
  const std::lock_guard lock(scheduler_.mutex_);
  scheduler_.note_at_work(*this);
}

bool Share::has_device_to_itself() const {
  return !is_limited_ && Clock::now() >= scheduler_.shared_until_.load();
}

Clock::time_point Share::note_download(uint64_t bytes) {
  const auto now = Clock::now();
  const std::lock_guard lock(scheduler_.mutex_);
  if (Background::urgency() != Urgency::kBackground || now >= scheduler_.shared_until_.load())
    return now;
  const Clock::duration time = time_for(bytes, Scheduler::kSharedDownloadBytesPerSecond);
  return scheduler_.next_download_at_ = std::max(scheduler_.next_download_at_ + time, now);
}

Work Share::done(Urgency urgency) const {
  const std::lock_guard lock(scheduler_.mutex_);
  return done_.at(static_cast<size_t>(urgency));
}

Turn::Turn(Share& share, Urgency urgency, Work work)
    : share_(share),
      urgency_(urgency),
      flow_(Unlimited::is_on() ? share.unlimited_ : share.flows_.at(static_cast<size_t>(urgency))),
      work_(work),
      units_(std::max(work.operations, work.bytes / kTurnUnitBytes)) {}

Turn::~Turn() {
  if (!is_granted_) return;
  Scheduler& scheduler = share_.scheduler_;
  const std::lock_guard lock(scheduler.mutex_);
  scheduler.in_flight_ -= units_;
  flow_.in_flight -= units_;
  scheduler.dispatch();
}

bool Turn::ask(std::function<void()> granted) {
  const std::lock_guard lock(share_.scheduler_.mutex_);
  if (share_.scheduler_.admit(*this)) return true;
  granted_ = std::move(granted);
  return false;
}

void Turn::wait() {
  Background::let_commits_finish();
  std::unique_lock lock(share_.scheduler_.mutex_);
  if (share_.scheduler_.admit(*this)) return;
  const auto start = Clock::now();
  std::condition_variable changed;
  granted_ = [&changed] { changed.notify_one(); };
  changed.wait(lock, [this] { return is_granted_; });
  waited_for_turns += Clock::now() - start;
}

Clock::duration Turn::waited_on_this_thread() { return waited_for_turns; }

Scheduler::Scheduler(bool is_on)
    : is_on_(is_on), timer_([this](const std::stop_token& stop) { keep_time(stop); }) {}

std::shared_ptr<Share> Scheduler::share(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (const auto known = shares_.find(name); known != shares_.end()) {
    if (auto share = known->second.lock()) return share;
  } else {
    std::erase_if(shares_, [](const auto& each) { return each.second.expired(); });
  }
  auto share = std::make_shared<Share>(*this);
  shares_[name] = share;
  return share;
}

void Scheduler::turn_off() {
  const std::lock_guard lock(mutex_);
  is_on_ = false;
  dispatch();
}

void Scheduler::note_at_work(const Share& share) {
  const auto now = Clock::now();
  const bool is_another = std::exchange(last_share_, &share) != &share;
  if (std::exchange(last_asked_at_, now) + kSharedFor > now && is_another && is_on_)
    shared_until_ = now + kSharedFor;
}

// Either grants the turn, or queues it.
bool Scheduler::admit(Turn& turn) {
  note_at_work(turn.share_);
  Share::Flow& flow = turn.flow_;
  if (flow.waiting.empty()) backlogged_.push_back(&flow);
  flow.waiting.push_back(&turn);
  dispatch();
  return turn.is_granted_;
}

double Scheduler::start_of(const Turn& turn) const {
  return std::max(turn.flow_.finish, virtual_time_ - kCreditUnits);
}

Turn& Scheduler::first_of(Share& share) {
  const auto start = [&](const Share::Flow& flow) {
    return flow.waiting.empty() ? std::numeric_limits<double>::infinity()
                                : std::max(flow.own_finish, share.own_time_);
  };
  return *std::ranges::min_element(share.flows_, {}, start)->waiting.front();
}

bool Scheduler::has_room_for(const Turn& turn, Clock::time_point now) const {
  const uint64_t depth = now < shared_until_.load() ? kSharedDepth : kDepth;
  if (in_flight_ < depth) return true;
  // One who reads a page at a time need not wait for a large transfer to end.
  return turn.urgency_ == Urgency::kNow && turn.units_ <= kSmallTurnUnits &&
         turn.flow_.in_flight == 0 && turn.flow_.waiting.size() == 1 && in_flight_ < kDepth;
}

void Scheduler::grant(Turn& turn, Clock::time_point now) {
  Share& share = turn.share_;
  Share::Flow& flow = turn.flow_;
  const double start = start_of(turn);
  virtual_time_ = std::max(virtual_time_, start);
  const auto urgency = static_cast<size_t>(turn.urgency_);
  const double price = static_cast<double>(turn.units_) * kPrices.at(urgency);
  flow.finish = start + price / share.policy_.weight;
  if (turn.has_limits()) {
    share.own_time_ = std::max(share.own_time_, flow.own_finish);
    flow.own_finish = share.own_time_ + price;
    share.ready_at_ = std::max(share.ready_at_, now - kBurst) +
                      std::max(time_for(turn.work_.operations, share.policy_.max_iops),
                               time_for(turn.work_.bytes, share.policy_.max_bytes_per_second));
  }
  in_flight_ += turn.units_;
  flow.in_flight += turn.units_;
  share.done_.at(urgency).operations += turn.work_.operations;
  share.done_.at(urgency).bytes += turn.work_.bytes;
  flow.waiting.pop_front();
  if (flow.waiting.empty()) std::erase(backlogged_, &flow);
  turn.is_granted_ = true;
  if (turn.granted_) turn.granted_();
}

void Scheduler::dispatch() {
  if (backlogged_.empty()) return;
  const auto now = Clock::now();
  for (;;) {
    Turn* first = nullptr;
    for (const Share::Flow* flow : backlogged_) {
      Turn& turn = *flow->waiting.front();
      if (is_on_ && turn.has_limits() && turn.share_.ready_at_ > now) {
        if (turn.share_.ready_at_ < alarm_at_) alarm_changed_.notify_one();
        alarm_at_ = std::min(alarm_at_, turn.share_.ready_at_);
      } else if (first == nullptr || start_of(turn) < start_of(*first)) {
        first = &turn;
      }
    }
    if (first != nullptr && first->has_limits()) first = &first_of(first->share_);
    if (first == nullptr || (is_on_ && !has_room_for(*first, now))) return;
    grant(*first, now);
  }
}

void Scheduler::keep_time(const std::stop_token& stop) {
  name_thread("varve limits");
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const auto alarm = alarm_at_;
    const auto until = std::min(alarm, Clock::now() + 1h);
    if (alarm_changed_.wait_until(lock, stop, until, [&] { return alarm_at_ != alarm; })) continue;
    alarm_at_ = Clock::time_point::max();
    dispatch();
  }
}

}  // namespace varve::io
