#pragma once

#include "sidecar/group/leader.h"
#include "sidecar/group/standby.h"
#include "sidecar/remote/root.pb.h"

namespace varve::group {

// One member's part in one tenant: every decision of the protocol that docs/internals/group.md
// describes. It reads no clock and sends nothing, so that a simulation can run it. For one thread
// at a time.
class Node {
 public:
  // The tenant's folder, which a member has from when it is the primary until it is a standby.
  class Host {
   public:
    virtual bool has_folder() const = 0;
    // The tenant is being opened, served or closed.
    virtual bool is_busy() const = 0;
    virtual void set_folder_aside() = 0;

   protected:
    ~Host() = default;
  };

  // How a new primary gets the tenant, given the bucket's root.
  enum class Opening {
    kEnrol,    // The root is not the group's yet, and the folder must own it.
    kResume,   // The folder wrote it.
    kRebuild,  // From the root and the journal.
    kGone,     // It has been deleted, unloaded or taken away.
  };

  Node(std::string self, Host& host, io::Disk& disk, const io::Path& directory, Instant now);

  static Assignment first_assignment(const std::string& self, const std::string& enrolment);

  // What etcd had, or null for nothing. Revisions come in order.
  void observe(const Assignment* assignment, int64_t revision, Instant now);
  int64_t revision() const { return revision_; }
  // Returns what to swap in for that revision, if anything. See Leader::review().
  std::optional<Assignment> review(const std::vector<std::string>& candidates, Instant now);
  // Makes it take over at the next review, if it may.
  void hurry(bool is_wanted) { is_hurried_ = is_wanted; }

  Receipt answer(const Offer& offer, Instant now);

  // Null unless it is the primary. The host then opens the tenant, and later closes it.
  Leader* leader() { return leader_ ? &*leader_ : nullptr; }
  void receive(const std::string& from, const Receipt& receipt, Instant now);
  void resign(Instant now);
  // The tenant could not be opened, so the others get a turn before this one has another.
  void give_up(Instant now);
  // For the primary. Throws kSuperseded if a later one has the root.
  Opening opening_for(const remote::Root& root) const;
  // Before a rebuild.
  void give_up_folder(const remote::Root& root);
  // Where the part of the standby's journal that the root lacks begins, if there is one. While the
  // host is busy, that journal does not change.
  std::optional<uint64_t> tail_start(const remote::Root& root) const;
  // The tenant is open.
  void drop_journal() { standby_.drop_journal(); }

  bool has_copy() const;
  const Standby& standby() const { return standby_; }
  // Lets go of a copy that was of no use when etcd was read at `read_at`.
  void tidy(Instant read_at);

 private:
  bool is_in_sync() const;
  uint64_t promised_term() const;
  bool should_take_over(bool is_candidate, Instant now) const;

  std::string self_;
  Host& host_;
  Standby standby_;
  std::optional<Assignment> assignment_;
  int64_t revision_ = 0;
  std::optional<Leader> leader_;
  remote::Term led_;  // Its last as the primary.
  uint64_t failed_term_ = 0;
  Instant heard_at_;
  Instant reviewed_at_;
  bool is_hurried_ = false;
};

}  // namespace varve::group
