#include "sidecar/group/leader.h"

#include <algorithm>

namespace varve::group {
namespace {

constexpr size_t kOfferBytes = 1 << 20;
// A recruit that is further behind starts again.
constexpr uint64_t kLongestBacklogBytes = 64 << 20;
// For a member that is still closing the tenant, or has yet to hear of it.
constexpr auto kOfferAgainAfter = std::chrono::milliseconds(20);

}  // namespace

Leader::Leader(std::string self, const Assignment& assignment, Instant now)
    : self_(std::move(self)) {
  observe(assignment, now);
}

void Leader::observe(const Assignment& assignment, Instant now) {
  assignment_ = assignment;
  proposed_.clear();
  for (const std::string& id : assignment_.in_sync()) {
    if (id != self_)
      followers_.try_emplace(id, Follower{.position = backlog_start_, .heard_at = now});
  }
  advance(now);
}

void Leader::note_published(uint64_t position) {
  published_ = std::max(published_.value_or(0), position);
}

uint64_t Leader::append(std::string bytes, Instant now) {
  if (acknowledged_ == end_) moved_at_ = now;
  end_ += bytes.size();
  backlog_.emplace_hint(backlog_.end(), end_, std::move(bytes));
  return end_;
}

bool Leader::is_in_sync(const std::string& id) const {
  return std::ranges::count(assignment_.in_sync(), id) > 0;
}

bool Leader::is_awaited(const std::string& id) const {
  return is_in_sync(id) || proposed_.contains(id) || followers_.at(id).is_entering;
}

bool Leader::has_standby() const {
  return std::ranges::any_of(followers_, [this](const auto& each) {
    return each.second.is_whole && is_in_sync(each.first);
  });
}

// Until this term has begun, each keeps its copy of the last.
bool Leader::could_succeed(const std::string& id) const {
  return has_follower(id) && is_in_sync(id) && (followers_.at(id).is_whole || !published_);
}

bool Leader::wants_publication() const {
  return std::ranges::any_of(followers_, [](const auto& each) {
    return each.second.has_journal && !each.second.is_whole;
  });
}

Ids Leader::followers() const {
  Ids ids;
  for (const auto& [id, follower] : followers_) ids.insert(id);
  return ids;
}

Instant Leader::due_at(const std::string& id) const {
  const Follower& follower = followers_.at(id);
  if (!published_) return follower.offered_at + kHeartbeat;
  if (!follower.has_journal) return follower.offered_at + kOfferAgainAfter;
  const bool has_news =
      follower.position < end_ || (!follower.is_whole && follower.told_published < *published_);
  return has_news ? follower.offered_at : follower.offered_at + kHeartbeat;
}

Offer Leader::offer(const std::string& id, Instant now) {
  Follower& follower = followers_.at(id);
  follower.offered_at = now;
  Offer offer;
  offer.set_enrolment(assignment_.enrolment());
  offer.set_term(term());
  if (!published_) return offer;
  offer.set_has_begun(true);
  offer.set_published(follower.told_published = *published_);
  offer.set_from(follower.position);
  std::string& data = *offer.mutable_data();
  for (auto piece = backlog_.upper_bound(follower.position);
       piece != backlog_.end() && data.size() < kOfferBytes; ++piece) {
    const uint64_t left = piece->first - (follower.position + data.size());
    data.append(piece->second, piece->second.size() - left, kOfferBytes - data.size());
  }
  return offer;
}

void Leader::receive(const std::string& id, const Receipt& receipt, Instant now) {
  const auto found = followers_.find(id);
  if (found == followers_.end()) return;
  Follower& follower = found->second;
  follower.has_journal = receipt.has_journal() && receipt.head() >= follower.position;
  follower.is_whole = follower.has_journal && receipt.is_whole();
  if (follower.has_journal) follower.position = receipt.head();
  // One that answers, but takes nothing, must not hold commits up for ever.
  if (follower.has_journal || !published_) follower.heard_at = now;
  advance(now);
}

void Leader::advance(Instant now) {
  uint64_t awaited = end_;
  uint64_t needed = end_;
  for (const auto& [id, follower] : followers_) {
    if (is_awaited(id)) awaited = std::min(awaited, follower.position);
    needed = std::min(needed, follower.position);
  }
  if (has_standby() && awaited > acknowledged_) {
    acknowledged_ = awaited;
    moved_at_ = now;
  }
  backlog_start_ = std::max(backlog_start_, std::min(needed, acknowledged_));
  backlog_.erase(backlog_.begin(), backlog_.upper_bound(backlog_start_));
}

void Leader::recruit(const std::vector<std::string>& candidates, Instant now) {
  size_t copies = 1;
  for (auto each = followers_.begin(); each != followers_.end();) {
    auto& [id, follower] = *each;
    const uint64_t lag = acknowledged_ - std::min(acknowledged_, follower.position);
    const bool is_wanted = std::ranges::count(candidates, id) > 0 &&
                           now < follower.heard_at + kSilence && lag <= kLongestBacklogBytes;
    follower.is_entering = is_wanted && follower.is_whole && !is_in_sync(id) && lag <= kOfferBytes;
    copies += is_wanted ? 1 : 0;
    each = is_wanted || is_awaited(id) ? std::next(each) : followers_.erase(each);
  }
  for (const std::string& id : candidates) {
    if (copies >= kCopies || id == self_ || followers_.contains(id)) continue;
    followers_[id] = {.position = backlog_start_, .heard_at = now};
    ++copies;
  }
  advance(now);
}

std::optional<Assignment> Leader::review(const std::vector<std::string>& candidates, Instant now) {
  recruit(candidates, now);
  const Ids present(assignment_.in_sync().begin(), assignment_.in_sync().end());
  Ids wanted{self_};
  bool has_second_copy = false;
  for (const auto& [id, follower] : followers_) {
    const bool stays = is_in_sync(id) && std::ranges::count(candidates, id) > 0 &&
                       now < follower.heard_at + kSilence;
    if (!stays && !(follower.is_entering && follower.position >= acknowledged_)) continue;
    wanted.insert(id);
    has_second_copy |= follower.is_whole;
  }
  // Nobody is dropped while that would leave one copy.
  if (!has_second_copy) wanted.insert(present.begin(), present.end());
  // To write the same again makes sure that an earlier swap cannot take effect.
  if (wanted == present && std::ranges::includes(wanted, proposed_)) return std::nullopt;
  proposed_.insert(wanted.begin(), wanted.end());
  Assignment next = assignment_;
  next.mutable_in_sync()->Assign(wanted.begin(), wanted.end());
  return next;
}

}  // namespace varve::group
