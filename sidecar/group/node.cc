#include "sidecar/group/node.h"

#include <algorithm>

#include "common/error.h"

namespace varve::group {
namespace {

constexpr auto kKeepUnusedCopy = std::chrono::seconds(15);

}  // namespace

Node::Node(std::string self, Host& host, io::Disk& disk, const io::Path& directory, Instant now)
    : self_(std::move(self)),
      host_(host),
      standby_(disk, directory),
      heard_at_(now),
      reviewed_at_(now) {}

Assignment Node::first_assignment(const std::string& self, const std::string& enrolment) {
  Assignment first;
  first.set_enrolment(enrolment);
  first.set_term(1);
  first.set_primary(self);
  first.add_in_sync(self);
  return first;
}

bool Node::is_in_sync() const {
  return assignment_ && std::ranges::count(assignment_->in_sync(), self_) > 0;
}

uint64_t Node::promised_term() const {
  const StandbyState& state = standby_.state();
  return assignment_ && assignment_->enrolment() != state.enrolment() ? 0 : state.promised_term();
}

bool Node::has_copy() const {
  return host_.has_folder() || (standby_.has_journal() && standby_.state().journal().is_whole());
}

void Node::observe(const Assignment* assignment, int64_t revision, Instant now) {
  const bool is_same_term = assignment != nullptr && assignment_ &&
                            assignment->enrolment() == assignment_->enrolment() &&
                            assignment->term() == assignment_->term();
  if (is_same_term && revision == revision_) return;
  assignment_ = assignment != nullptr ? std::optional(*assignment) : std::nullopt;
  revision_ = revision;
  if (!is_same_term) resign(now);
  if (leader_ && assignment_) leader_->observe(*assignment_, now);
}

std::optional<Assignment> Node::review(const std::vector<std::string>& candidates, Instant now) {
  // The silence may have been this member's own.
  if (now > std::exchange(reviewed_at_, now) + kPatience) heard_at_ = now;
  if (!assignment_) return std::nullopt;
  // A term that has been promised may have been led already, before a restart.
  if (!leader_ && !host_.is_busy() && assignment_->primary() == self_ &&
      assignment_->term() > promised_term() && has_copy()) {
    standby_.promise(assignment_->enrolment(), assignment_->term());
    led_.set_enrolment(assignment_->enrolment());
    led_.set_number(assignment_->term());
    leader_.emplace(self_, *assignment_, now);
    is_hurried_ = false;
  }
  if (leader_) return leader_->review(candidates, now);
  // A folder is the last resort, and alone it could commit nothing. So the wait for a standby
  // begins only when there is another member.
  const auto is_other = [this](const std::string& id) { return id != self_; };
  if (host_.has_folder() && is_in_sync() && assignment_->in_sync_size() > 1 &&
      std::ranges::none_of(candidates, is_other))
    heard_at_ = now;
  if (!should_take_over(std::ranges::count(candidates, self_) > 0, now)) return std::nullopt;
  Assignment next = *assignment_;
  next.set_term(next.term() + 1);
  next.set_primary(self_);
  return next;
}

bool Node::should_take_over(bool is_candidate, Instant now) const {
  if (!assignment_ || !is_in_sync() || !has_copy() || host_.is_busy() ||
      promised_term() > assignment_->term())
    return false;
  if (is_hurried_) return true;
  if (assignment_->in_sync_size() == 1) return now >= heard_at_ + kHeartbeat;
  if (failed_term_ != 0 && assignment_->term() + 1 < failed_term_ + assignment_->in_sync_size())
    return now >= heard_at_ + kPatience + 2 * kSilence;
  // A standby goes first. Whatever stopped the last primary may have harmed its folder.
  const bool is_first = is_candidate && !host_.has_folder() && assignment_->primary() != self_;
  return now >= heard_at_ + (is_first ? kPatience : kPatience + kSilence);
}

Receipt Node::answer(const Offer& offer, Instant now) {
  Receipt receipt;
  if (offer.enrolment() != (assignment_ ? assignment_->enrolment() : standby_.state().enrolment()))
    return receipt;
  receipt.set_promised_term(std::max(offer.term(), promised_term()));
  if (offer.term() < promised_term()) return receipt;
  leader_.reset();
  standby_.promise(offer.enrolment(), offer.term());
  heard_at_ = now;
  if (!offer.has_begun() || host_.is_busy()) return receipt;

  failed_term_ = 0;
  if (!standby_.has_journal_of(offer.enrolment(), offer.term()) || offer.from() > standby_.head())
    standby_.begin_journal(offer.term(), offer.from(), offer.from() <= offer.published());
  // Only now, so that it has a copy at every moment.
  if (host_.has_folder()) host_.set_folder_aside();
  standby_.append(offer.from(), offer.data());
  standby_.note_published(offer.published());
  receipt.set_has_journal(true);
  receipt.set_head(standby_.head());
  receipt.set_is_whole(standby_.state().journal().is_whole());
  return receipt;
}

void Node::receive(const std::string& from, const Receipt& receipt, Instant now) {
  if (!leader_) return;
  if (receipt.promised_term() > leader_->term()) return resign(now);
  leader_->receive(from, receipt, now);
}

void Node::resign(Instant now) {
  leader_.reset();
  heard_at_ = now;
}

void Node::give_up(Instant now) {
  failed_term_ = led_.number();
  resign(now);
}

Node::Opening Node::opening_for(const remote::Root& root) const {
  // Even a deleted tenant has a root. A new one may have none yet.
  if (root.generation() == 0 && !host_.has_folder())
    throw Error(Code::kRefused, "the bucket lacks its root, or is not the group's");
  if (root.term().enrolment() != led_.enrolment())
    return host_.has_folder() ? Opening::kEnrol : Opening::kGone;
  if (root.term().number() > led_.number())
    throw Error(Code::kSuperseded, "the primary of term {} has the tenant", root.term().number());
  if (host_.has_folder() && root.mark().author() == self_) return Opening::kResume;
  return Opening::kRebuild;
}

// A member that is in sync and has a folder has been sent nothing since, so nothing has been
// acknowledged that a later root lacks.
void Node::give_up_folder(const remote::Root& root) {
  if (!host_.has_folder()) return;
  standby_.begin_journal(root.mark().term(), root.mark().position(), true);
  host_.set_folder_aside();
}

std::optional<uint64_t> Node::tail_start(const remote::Root& root) const {
  const remote::JournalMark& mark = root.mark();
  const StandbyState::Journal& journal = standby_.state().journal();
  ensure(standby_.has_journal() && journal.term() <= mark.term(), "a term begins with a root");
  if (!standby_.has_journal_of(root.term().enrolment(), mark.term())) return std::nullopt;
  ensure(standby_.start() <= mark.position(), "a whole journal goes on from the root");
  return mark.position();
}

void Node::tidy(Instant read_at) {
  if (!assignment_ || is_in_sync() || host_.is_busy() || read_at < heard_at_ + kKeepUnusedCopy)
    return;
  if (host_.has_folder()) host_.set_folder_aside();
  standby_.drop_journal();
}

}  // namespace varve::group
