// How a primary's journal reaches its followers. Each link has a thread, but a commit sends its own
// offers and reads their receipts, which saves it two wake-ups for each follower.
#include "sidecar/group/steward.h"
#include "sidecar/io/threads.h"

namespace varve::group {
namespace {

constexpr auto kRedialInterval = std::chrono::milliseconds(100);
// More is left to the links' threads, which send it beside the primary's own write.
constexpr uint64_t kMostSentByCommitBytes = 64 << 10;

}  // namespace

// Under the steward's lock. Whoever sets `is_in_use` may let go of that, and use the last two.
struct Steward::Link {
  std::string id;
  uint64_t term = 0;
  bool is_in_use = false;
  // Of an offer whose receipt nobody has read.
  std::optional<Instant> sent_at;
  Instant redial_at;
  Instant wakes_at;  // Its thread.
  std::unique_ptr<Connection> connection;
  Request request;
};

void Steward::tend_links() {
  std::erase_if(link_threads_, io::has_ended);
  const Leader* leader = leader_of(term_);
  for (const std::string& id : leader != nullptr ? leader->followers() : Ids()) {
    if (links_.contains(id) && links_.at(id)->term == term_) continue;
    const auto link = std::make_shared<Link>(
        Link{.id = id, .term = term_, .request = request_to(id, Request::OFFER, tenant_)});
    link_threads_.push_back(std::async(std::launch::async, [this, link] { keep_offering(*link); }));
    links_[id] = link;
  }
}

Leader* Steward::leader_of(const Link& link) {
  Leader* leader = leader_of(link.term);
  return leader != nullptr && leader->has_follower(link.id) ? leader : nullptr;
}

Instant Steward::due_at(const Link& link, Instant now) {
  if (link.is_in_use) return now + kHeartbeat;
  // The commit that has sent an offer reads its receipt, unless its own write fails or hangs.
  if (link.sent_at) return *link.sent_at + kHeartbeat;
  return std::max(leader_of(link)->due_at(link.id), link.redial_at);
}

void Steward::keep_offering(Link& link) {
  io::name_thread("varve journal");
  Lock lock(mutex_);
  while (leader_of(link) != nullptr) {
    const Instant now = Clock::now();
    link.wakes_at = due_at(link, now);
    if (now < link.wakes_at) {
      has_offers_.wait_until(lock, link.wakes_at);
    } else {
      exchange(link, lock, [&] { return leader_of(link.term) == nullptr; });
    }
  }
  if (const auto found = links_.find(link.id);
      found != links_.end() && found->second.get() == &link)
    links_.erase(found);
  notify();
}

bool Steward::is_for_commit_to_send(const Link& link, Instant now) {
  const Leader* leader = leader_of(link);
  if (leader == nullptr || !leader->is_awaited(link.id)) return false;
  const uint64_t lacks = leader->end() - leader->position_of(link.id);
  return lacks > 0 && lacks <= kMostSentByCommitBytes && !link.sent_at &&
         due_at(link, now) <= now && link.connection;
}

void Steward::send_offers(Lock& lock) {
  // The map may change while we send.
  for (auto next = links_.begin(); next != links_.end();) {
    const std::shared_ptr<Link> link = next->second;
    if (const Instant now = Clock::now(); is_for_commit_to_send(*link, now)) {
      *link->request.mutable_offer() = leader_of(*link)->offer(link->id, now);
      if (use(*link, lock, [&] { link->connection->send(link->request); })) link->sent_at = now;
      has_receipts_.notify_all();
    }
    next = links_.upper_bound(link->id);
  }
  const Instant now = Clock::now();
  for (const auto& [id, link] : links_) {
    if (leader_of(*link) != nullptr && due_at(*link, now) < link->wakes_at)
      has_offers_.notify_all();
  }
}

void Steward::await_receipt(uint64_t term, uint64_t position, Lock& lock) {
  const auto is_over = [&] {
    const Leader* leader = leader_of(term);
    return leader == nullptr || leader->acknowledged() >= position;
  };
  for (const auto& [id, each] : links_) {
    const Leader* leader = leader_of(*each);
    if (leader == nullptr || each->is_in_use || !each->sent_at ||
        leader->position_of(id) >= position || !leader->is_awaited(id))
      continue;
    const std::shared_ptr<Link> link = each;
    exchange(*link, lock, is_over);
    return send_offers(lock);
  }
  has_receipts_.wait_for(lock, kHeartbeat);
}

void Steward::exchange(Link& link, Lock& lock, absl::FunctionRef<bool()> is_over) {
  const Cancelled cancelled = [&] {
    const Lock checking(mutex_);
    return is_over();
  };
  const std::optional<Instant> was_sent_at = std::exchange(link.sent_at, std::nullopt);
  const Instant sent_at = was_sent_at.value_or(Clock::now());
  if (!was_sent_at) *link.request.mutable_offer() = leader_of(link)->offer(link.id, sent_at);
  Reply reply;
  const bool is_answered = use(link, lock, [&] {
    if (!link.connection) link.connection = context_.peers.connect(link.id);
    reply = was_sent_at ? link.connection->receive(sent_at + kStall - Clock::now(), cancelled)
                        : link.connection->call(link.request, kStall, cancelled);
  });
  if (is_answered) take_receipt(link, reply.receipt(), sent_at);
}

bool Steward::use(Link& link, Lock& lock, absl::FunctionRef<void()> work) {
  link.is_in_use = true;
  lock.unlock();
  try {
    work();
  } catch (const std::exception&) {
    // The pings say what is wrong with a member, and the member what is wrong with its copy.
    link.connection.reset();
  }
  lock.lock();
  link.is_in_use = false;
  if (link.connection) return true;
  link.redial_at = Clock::now() + kRedialInterval;
  return false;
}

void Steward::take_receipt(const Link& link, const Receipt& receipt, Instant sent_at) {
  Leader* leader = leader_of(link.term);
  if (leader == nullptr) return;
  const uint64_t acknowledged = leader->acknowledged();
  const bool had_standby = leader->has_standby();
  node_.receive(link.id, receipt, Clock::now());
  if ((leader = leader_of(link.term)) == nullptr) return notify();
  if (receipt.promised_term() == link.term) extend_service(sent_at);
  if (leader->acknowledged() != acknowledged) has_receipts_.notify_all();
  if (!had_standby && receipt.is_whole()) notify();
}

}  // namespace varve::group
