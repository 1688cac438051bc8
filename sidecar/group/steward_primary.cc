// What a steward does while its member is the primary.
#include "sidecar/group/steward.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::group {
namespace {

// It ends before a standby's patience does.
constexpr Clock::duration kServiceWithoutNews = kPatience - kHeartbeat;

}  // namespace

// The journal of one term, as the tenant's folder sees it.
class Steward::Feed final : public remote::Journal {
 public:
  Feed(std::shared_ptr<Steward> steward, const Assignment& assignment)
      : steward_(std::move(steward)), self_(assignment.primary()) {
    term_.set_enrolment(assignment.enrolment());
    term_.set_number(assignment.term());
  }

  Await add(const remote::JournalEntry& entry) override {
    std::string bytes = encode_entry(entry);
    Lock lock(steward_->mutex_);
    Leader& leader = require_progress();
    if (is_in_doubt()) {
      throw Error(Code::kUnavailable,
                  "tenant \"{}\" cannot change until the bucket shows that a change which failed "
                  "was not made",
                  steward_->tenant_)
          .with_hint("\"varve status\" shows whether the bucket answers.");
    }
    const auto place = unapplied_.insert(leader.end()).first;
    const uint64_t end = end_ = leader.append(std::move(bytes), Clock::now());
    steward_->send_offers(lock);
    // A log fences off what it failed to write.
    const bool must_be_made =
        entry.kind() != remote::JournalEntry::WAL && role_of(entry.path()) != remote::Role::kLog;
    const std::shared_ptr<void> unapplied(
        nullptr, [this, place, must_be_made, exceptions = std::uncaught_exceptions()](void*) {
          const Lock ending(steward_->mutex_);
          unapplied_.erase(place);
          if (must_be_made && std::uncaught_exceptions() > exceptions) doubt_ends_ = end_;
        });
    return [this, unapplied, end] {
      Lock waiting(steward_->mutex_);
      while (require_leader().acknowledged() < end) {
        require_progress();
        steward_->await_receipt(term_.number(), end, waiting);
      }
    };
  }

  remote::Term term() const override { return term_; }

  remote::JournalMark mark() const override {
    remote::JournalMark mark;
    mark.set_term(term_.number());
    mark.set_author(self_);
    const Lock lock(steward_->mutex_);
    mark.set_position(unapplied_.empty() ? end_ : *unapplied_.begin());
    return mark;
  }

  void note_published(const remote::JournalMark& mark) override {
    const Lock lock(steward_->mutex_);
    Leader* leader = steward_->leader_of(term_.number());
    if (leader == nullptr || mark.term() != term_.number()) return;
    published_ = mark.position();
    leader->note_published(published_);
    steward_->has_offers_.notify_all();
  }

  bool is_current() const override { return !is_closed_ && steward_->is_serving(); }

  void resign() override {
    const Lock lock(steward_->mutex_);
    if (steward_->leader_of(term_.number()) != nullptr) steward_->node_.resign(Clock::now());
    steward_->notify();
  }

  void close() { is_closed_ = true; }
  // A failover would make a change that has failed here, beneath whatever had come after it. Needs
  // the steward's lock.
  bool is_in_doubt() const { return published_ < doubt_ends_; }

 private:
  Leader& require_leader() const {
    Leader* leader = is_closed_ ? nullptr : steward_->leader_of(term_.number());
    if (leader == nullptr) throw branch::not_served(steward_->tenant_);
    return *leader;
  }

  Leader& require_progress() const {
    Leader& leader = require_leader();
    if (!leader.is_stalled(Clock::now())) return leader;
    throw Error(Code::kUnavailable, "tenant \"{}\" cannot change, since {}", steward_->tenant_,
                leader.has_standby() ? "a member that must store that does not answer"
                                     : "no second member has a copy")
        .with_hint("\"varve group status\" shows the members.");
  }

  std::shared_ptr<Steward> steward_;
  std::string self_;
  remote::Term term_;
  std::atomic<bool> is_closed_ = false;
  // Under the steward's lock. Where the entries begin whose changes the folder may lack.
  std::set<uint64_t> unapplied_;
  uint64_t end_ = 0;
  uint64_t published_ = 0;
  uint64_t doubt_ends_ = 0;
};

Leader* Steward::leader_of(uint64_t term) {
  Leader* leader = node_.leader();
  return leader != nullptr && leader->term() == term ? leader : nullptr;
}

bool Steward::wants_publication() {
  return node_.leader()->wants_publication() || feed_->is_in_doubt();
}

void Steward::make_way_if_disk_stalls(const std::vector<std::string>& candidates, Instant now) {
  const Leader* leader = leader_of(term_);
  const auto could_take_over = [&](const std::string& id) { return leader->could_succeed(id); };
  if (!context_.disk_probe.is_stalled(now) || leader == nullptr ||
      std::ranges::none_of(candidates, could_take_over))
    return;
  log::error("writes to {} hang or fail on this member's disk, so another is to take it over",
             tenant_);
  node_.give_up(now);
}

void Steward::extend_service(Instant confirmed_at) {
  if (phase_ == Phase::kOpen)
    serves_until_ = std::max(serves_until_.load(), confirmed_at + kServiceWithoutNews);
}

void Steward::begin_leading(const Assignment& assignment) {
  phase_ = Phase::kOpening;
  term_ = assignment.term();
  feed_ = std::make_shared<Feed>(shared_from_this(), assignment);
  opening_ = std::async(std::launch::async, [this, feed = feed_] {
    io::name_thread("varve promote");
    const Instant began = Clock::now();
    try {
      open(feed);
      log::info("this member is the primary of {} in term {}, after {} ms", tenant_,
                feed->term().number(), (Clock::now() - began) / std::chrono::milliseconds(1));
      note_problem("");
    } catch (const std::exception& error) {
      note_problem(fmt::format("it could not be opened: {}", error.what()));
      const Lock lock(mutex_);
      node_.give_up(Clock::now());
      notify();
    }
    context_.on_change();
  });
}

void Steward::open(const std::shared_ptr<Feed>& feed) {
  const auto opening_for = [this](const remote::Root& root) {
    const Lock lock(mutex_);
    return node_.opening_for(root);
  };
  const auto view = context_.coordinator.view();
  const remote::Root root = tenancy_.fetch_root();
  const Node::Opening opening = opening_for(root);
  const auto check = [&](const remote::Root& found) {
    if (opening_for(found) != opening) throw Error(Code::kRefused, "its root has just changed");
  };
  const remote::LoadOptions options{
      .term = feed->term(), .check = check, .prefetched = tenancy_.prefetched()};
  if (opening == Node::Opening::kGone ||
      (opening == Node::Opening::kEnrol && !tenancy_.owns_root())) {
    const Assignment* assignment = view->assignment(tenant_);
    if (assignment != nullptr && assignment->term() == feed->term().number())
      context_.coordinator.swap_tenant(tenant_, view->tenants.at(tenant_).revision, nullptr);
    throw Error(Code::kNotFound, "it has been deleted, unloaded or taken out of the group");
  }
  if (opening == Node::Opening::kEnrol) {
    // First, so that whoever can be promoted has them.
    share_secrets();
    tenancy_.enrol(feed);
  } else if (opening == Node::Opening::kResume) {
    const Assignment* assignment = view->assignment(tenant_);
    const auto is_other = [&](const std::string& id) {
      return id != context_.peers.self() && view->member(id) != nullptr;
    };
    tenancy_.resume(feed, options,
                    assignment == nullptr || std::ranges::any_of(assignment->in_sync(), is_other));
  } else {
    Lock lock(mutex_);
    node_.give_up_folder(root);
    lock.unlock();
    if (view->secrets.contains(tenant_))
      write_secrets(context_.registry.home(), view->secrets.at(tenant_), kSourcesFolder);
    tenancy_.rebuild(feed, options, [this](const remote::Root& taken, Replay& replay) {
      Lock reading(mutex_);
      const std::optional<uint64_t> start = node_.tail_start(taken);
      reading.unlock();
      if (start) node_.standby().read(*start, [&](std::string_view bytes) { replay.add(bytes); });
    });
  }
  const Lock lock(mutex_);
  node_.drop_journal();
  phase_ = Phase::kOpen;
  if (leader_of(term_) != nullptr) extend_service(context_.coordinator.reading().at);
  notify();
}

void Steward::end_leading() {
  if (!io::has_ended(opening_)) return;
  opening_ = {};  // It holds the feed, which holds us.
  std::exchange(feed_, nullptr)->close();
  if (tenancy_.is_served()) log::info("this member is no longer the primary of {}", tenant_);
  tenancy_.close();
  context_.on_change();
  const Lock lock(mutex_);
  phase_ = Phase::kClosed;
  notify();
}

}  // namespace varve::group
