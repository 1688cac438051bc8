#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sidecar/group/group.pb.h"
#include "sidecar/group/timing.h"

namespace varve::group {

using Ids = std::set<std::string>;

// The primary's side of one term. The journal is a stream of bytes, which each term begins at 0.
// It does no I/O, reads no clock, and is for one thread at a time.
class Leader {
 public:
  static constexpr size_t kCopies = 3;

  Leader(std::string self, const Assignment& assignment, Instant now);

  uint64_t term() const { return assignment_.term(); }
  // The assignment has changed within this term, or has been written again.
  void observe(const Assignment& assignment, Instant now);
  // The bucket has all of the earlier terms, and this much of ours.
  void note_published(uint64_t position);

  // Returns the new end.
  uint64_t append(std::string bytes, Instant now);
  uint64_t end() const { return end_; }
  // Every member that could be promoted has this much, and there is at least one.
  uint64_t acknowledged() const { return acknowledged_; }
  bool is_stalled(Instant now) const { return acknowledged_ < end_ && now > moved_at_ + kStall; }
  bool has_standby() const;
  // Whether that member could be the next primary, as far as we know.
  bool could_succeed(const std::string& id) const;
  // A new standby is waiting for the bucket to have what it lacks.
  bool wants_publication() const;

  Ids followers() const;
  bool has_follower(const std::string& id) const { return followers_.contains(id); }
  // Nothing is acknowledged that this follower lacks.
  bool is_awaited(const std::string& id) const;
  uint64_t position_of(const std::string& id) const { return followers_.at(id).position; }
  // When the next offer to a follower is due. Each is answered, or lost, before the next is made.
  Instant due_at(const std::string& id) const;
  Offer offer(const std::string& id, Instant now);
  void receive(const std::string& id, const Receipt& receipt, Instant now);

  // Recruits among `candidates`, which are the live members that take tenants, best first. Returns
  // the assignment to swap in, if it should change.
  std::optional<Assignment> review(const std::vector<std::string>& candidates, Instant now);

 private:
  struct Follower {
    uint64_t position = 0;  // It has, or does not need, all before this.
    bool has_journal = false;
    bool is_whole = false;
    // It is about to be proposed, and first has to have all that is acknowledged.
    bool is_entering = false;
    uint64_t told_published = 0;
    Instant heard_at;
    Instant offered_at;
  };

  bool is_in_sync(const std::string& id) const;
  void recruit(const std::vector<std::string>& candidates, Instant now);
  void advance(Instant now);

  std::string self_;
  Assignment assignment_;
  // Named in swaps that may yet take effect.
  Ids proposed_;
  std::map<std::string, Follower> followers_;
  std::optional<uint64_t> published_;

  // What some follower lacks, by where each piece ends.
  std::map<uint64_t, std::string> backlog_;
  uint64_t backlog_start_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t end_ = 0;
  Instant moved_at_;
};

}  // namespace varve::group
