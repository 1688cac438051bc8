#include "sidecar/group/steward.h"

#include <absl/cleanup/cleanup.h>

#include "sidecar/io/background.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::group {
namespace {

using namespace std::chrono_literals;

constexpr auto kStepInterval = 200ms;
constexpr auto kChoresInterval = 2s;
// What is still wrong by then has been found again.
constexpr auto kProblemLingers = 3 * kChoresInterval;
constexpr auto kPrefetchInterval = 30s;
constexpr auto kTakeOverTimeout = 2min;

}  // namespace

Steward::Steward(std::string tenant, const Context& context)
    : tenant_(std::move(tenant)),
      context_(context),
      directory_(context.registry.home() / kStandbysFolder / tenant_),
      tenancy_(tenant_, context.registry, context.followers),
      node_(context.peers.self(), *this, context.registry.disk(), directory_, Clock::now()) {}

Steward::~Steward() { join(); }

void Steward::start() {
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Steward::request_stop() {
  const Lock lock(mutex_);
  is_stopping_ = true;
  thread_.request_stop();
  node_.resign(Clock::now());
  notify();
}

void Steward::join() {
  thread_ = {};
  opening_ = {};
  prefetching_ = {};
  link_threads_.clear();
  feed_.reset();
}

void Steward::wake() {
  const Lock lock(mutex_);
  is_woken_ = true;
  woken_.notify_all();
}

void Steward::notify() {
  if (leader_of(term_) == nullptr) serves_until_ = Instant();
  is_woken_ = true;
  woken_.notify_all();
  has_offers_.notify_all();
  has_receipts_.notify_all();
}

std::string Steward::problem() const {
  const Lock lock(mutex_);
  return Clock::now() < problem_ends_at_ ? problem_ : "";
}

void Steward::note_problem(std::string problem, Clock::duration lifetime) {
  const Lock lock(mutex_);
  problem_ends_at_ = Clock::now() + lifetime;
  if (!problem.empty() && problem != problem_ && !is_stopping_)
    log::warn("tenant {}: {}", tenant_, problem);
  problem_ = std::move(problem);
}

void Steward::set_folder_aside() {
  tenancy_.set_aside(node_.standby().state().enrolment());
  has_set_aside_ = true;
}

Receipt Steward::answer(const Offer& offer) {
  const Lock lock(mutex_);
  if (is_stopping_ || is_done_) throw Error(Code::kUnavailable, "the sidecar is stopping");
  const absl::Cleanup close_if_deposed = [this] {
    if (is_busy() && leader_of(term_) == nullptr) notify();
  };
  Receipt receipt = node_.answer(offer, Clock::now());
  if (receipt.has_journal()) problem_.clear();
  return receipt;
}

void Steward::take_over() {
  Lock lock(mutex_);
  if (!node_.has_copy()) throw Error(Code::kRefused, "it has no whole copy of \"{}\"", tenant_);
  const uint64_t before = term_;
  problem_.clear();
  node_.hurry(true);
  notify();
  has_receipts_.wait_for(lock, kSilence, [&] { return is_stopping_ || term_ != before; });
  node_.hurry(false);
  const uint64_t term = term_;
  has_receipts_.wait_for(lock, kTakeOverTimeout, [&] {
    const Leader* leader = leader_of(term);
    return leader == nullptr || (phase_ == Phase::kOpen && leader->has_standby());
  });
  if (phase_ == Phase::kOpen && leader_of(term) != nullptr) return;
  throw Error(Code::kRefused, "{} could not take \"{}\" over{}", name_in(context_.peers.self()),
              tenant_, problem_.empty() ? "" : ": " + problem_);
}

void Steward::run(const std::stop_token& stop) {
  io::name_thread("varve steward");
  while (!stop.stop_requested() && !is_done_) {
    try {
      step();
    } catch (const std::exception& error) {
      // The group reports etcd's own.
      if (context_.coordinator.reading().problem.empty())
        note_problem(error.what(), kProblemLingers);
    }
    Lock lock(mutex_);
    woken_.wait_for(lock, stop, kStepInterval, [this] { return is_woken_; });
    is_woken_ = false;
  }
}

void Steward::step() {
  const Coordinator::Reading reading = context_.coordinator.reading();
  const View& view = *reading.view;
  const std::string& self = context_.peers.self();
  // One that has been removed takes nothing over. Nor does one that has yet to read etcd.
  const bool is_member = view.member(self) != nullptr;
  const Assignment* assignment = is_member ? view.assignment(tenant_) : nullptr;
  const int64_t revision = assignment != nullptr ? view.tenants.at(tenant_).revision : 0;
  const std::vector<std::string> candidates = context_.peers.candidates(view);

  Lock lock(mutex_);
  if (is_stopping_) return;
  const Instant now = Clock::now();
  node_.observe(assignment, revision, now);
  // It has been deleted or unloaded.
  if (phase_ == Phase::kOpen && !tenancy_.is_served()) node_.resign(now);
  if (reading.has_answered) make_way_if_disk_stalls(candidates, now);
  if (is_busy() && leader_of(term_) == nullptr) {
    notify();
    is_woken_ = false;
    lock.unlock();
    return end_leading();
  }
  const std::optional<Assignment> change = node_.review(candidates, now);
  if (node_.leader() != nullptr && !is_busy() && assignment != nullptr) begin_leading(*assignment);
  if (node_.leader() != nullptr) extend_service(reading.at);
  has_receipts_.notify_all();
  node_.tidy(reading.at);
  const bool wants_round = phase_ == Phase::kOpen && wants_publication();
  const bool is_open = phase_ == Phase::kOpen;
  const bool is_opening = phase_ == Phase::kOpening;
  const bool is_standby = !is_busy() && node_.standby().has_journal();
  const bool must_trim = std::exchange(has_set_aside_, false);
  tend_links();
  lock.unlock();

  if (wants_round) tenancy_.ask_for_round();
  if (must_trim) tenancy_.trim_set_aside();
  if (change && reading.problem.empty()) {
    context_.coordinator.swap_tenant(tenant_, revision, &*change);
    return wake();
  }
  if (!is_member || !reading.problem.empty()) return;
  if (now < chores_due_at_ && (assignment != nullptr || !context_.registry.mirror_of(tenant_)))
    return;
  chores_due_at_ = now + kChoresInterval;
  if (assignment == nullptr) return enrol_or_leave(reading);
  if (is_open) share_secrets();
  if (is_standby) prefetch_if_due();
  if (!is_standby && !is_opening) tenancy_.drop_prefetched();
}

void Steward::prefetch_if_due() {
  const bool is_running = prefetching_.valid() && !io::has_ended(prefetching_);
  if (is_running || Clock::now() < prefetch_due_at_) return;
  prefetch_due_at_ = Clock::now() + kPrefetchInterval;
  prefetching_ = std::async(std::launch::async, [this] {
    io::name_thread("varve prefetch");
    const io::Background background;
    prefetch(Clock::now() + kPrefetchInterval);
  });
}

void Steward::prefetch(Instant deadline) {
  const std::lock_guard one_at_a_time(prefetch_mutex_);
  const auto is_unwanted = [&] {
    const Lock lock(mutex_);
    return Clock::now() > deadline || is_stopping_ || is_busy() || !node_.standby().has_journal();
  };
  const auto view = context_.coordinator.view();
  const Assignment* assignment = view->assignment(tenant_);
  try {
    if (assignment == nullptr || is_unwanted()) return;
    remote::Forecast forecast;
    forecast.ParseFromString(
        context_.peers.call(request_to(assignment->primary(), Request::FORECAST, tenant_), kSilence)
            .data());
    tenancy_.prefetch(forecast, view->tenants.size(), is_unwanted);
  } catch (const std::exception&) {
    // The primary may have just merged the file away, and others report the bucket and the disk.
  }
}

void Steward::enrol_or_leave(const Coordinator::Reading& reading) {
  if (has_folder() && tenancy_.owns_root()) {
    const Assignment first = Node::first_assignment(context_.peers.self(), random_id());
    context_.coordinator.swap_tenant(tenant_, 0, &first);
    return wake();
  }
  const remote::Root root = tenancy_.fetch_root();
  Lock lock(mutex_);
  if (root.generation() == 0 && node_.standby().has_journal())
    throw Error(Code::kRefused, "the bucket lacks its root, or is not the group's");
  // After etcd has lost its keys, this may be the only copy of the last commits.
  if (root.has_term() && root.term().enrolment() == node_.standby().state().enrolment()) {
    throw Error(Code::kRefused, "etcd has lost it, and its last primary, {}, has not come back",
                name_in(root.mark().author()));
  }
  if (context_.coordinator.view() != reading.view || context_.registry.mirror_of(tenant_)) return;
  if (has_folder()) {
    // Only what has been deleted is of no more use.
    const bool is_deleted = root.state() == remote::Root::DELETED;
    tenancy_.set_aside(is_deleted ? node_.standby().state().enrolment() : "");
  }
  tenancy_.drop_prefetched();
  // After a take-over, the new owner may lack the last commits.
  tenancy_.forget(directory_, node_.standby().has_journal() && root.state() == remote::Root::OWNED);
  is_done_ = true;
}

void Steward::share_secrets() {
  const std::lock_guard lock(secrets_mutex_);
  if (!has_folder()) return;
  const Secrets secrets = tenancy_.read_secrets();
  const auto view = context_.coordinator.view();
  const auto is_shared = [&](const auto& file) {
    const auto& shared = view->secrets.at(tenant_).files();
    return shared.contains(file.first) && shared.at(file.first) == file.second;
  };
  if (!view->secrets.contains(tenant_) || !std::ranges::all_of(secrets.files(), is_shared))
    context_.coordinator.set_secrets(tenant_, &secrets);
}

}  // namespace varve::group
