// Keeps one tenant's folder in the bucket. docs/internals/storage.md has the design.
#pragma once

#include <condition_variable>

#include "common/lsn.h"
#include "sidecar/remote/folder.h"
#include "sidecar/remote/lease.h"

namespace varve::remote {

struct MirrorStatus {
  uint64_t generation = 0;
  // The bucket has all the WAL that there was then, of the branches that it has.
  Clock::time_point current_at;
  bool awaits_mending = false;  // Rounds fail, since a file is damaged.
  std::string problem;
};

// Thread-safe. Whatever calls the bucket throws kSuperseded once another sidecar has the tenant.
class Mirror {
 public:
  // The end of each branch's WAL, where that is known, by the branch's folder.
  using Heads = std::map<std::string, Lsn>;
  using HeadFinder = std::function<Heads()>;
  static Heads no_heads() { return {}; }

  // Of a folder that is there. It does not call the bucket.
  static std::shared_ptr<Mirror> open(Tier& tier, const std::string& tenant,
                                      const io::Path& directory, RoleFinder role_of);
  // These two fill an empty directory, and own the tenant when they return.
  static std::shared_ptr<Mirror> create(Tier& tier, const std::string& tenant,
                                        const io::Path& directory, RoleFinder role_of);
  static std::shared_ptr<Mirror> load(Tier& tier, const std::string& tenant,
                                      const io::Path& directory, RoleFinder role_of,
                                      const LoadOptions& options);
  // For a group's new primary: takes the root, and fills the directory if `is_empty`. Nothing is
  // published until begin_term().
  static std::shared_ptr<Mirror> take(Tier& tier, const std::string& tenant,
                                      const io::Path& directory, RoleFinder role_of,
                                      const LoadOptions& options, bool is_empty);
  // The last root that the folder knew of. Empty if it has never been uploaded.
  static Root saved_root(io::Disk& disk, const io::Path& directory);
  // For a sidecar with no bucket. Throws if the folder needs the one that it was in.
  static void do_without(io::Disk& disk, const io::Path& directory);
  // Throws if the tenant in that folder was uploaded with a key that the tier lacks.
  static void check_key(Tier& tier, const io::Path& directory);

  Mirror(Tier& tier, const std::string& tenant, io::Path directory, const LeaseRecord& saved);

  io::Disk& disk() { return *folder_; }
  Folder& folder() { return *folder_; }
  Tier& tier() const { return tier_; }
  uint64_t take_overs() const { return take_overs_; }
  MirrorStatus status() const;
  // Empty unless the bucket is known to have the branch.
  std::optional<Lsn> uploaded(const std::string& branch) const;
  // What the bucket had when the folder was opened. Empty if that says nothing of the folder.
  Root last_root();
  // What it has now. Empty before the first round.
  Snapshot published();
  // Asks for a round, and waits a while for it.
  void await_round();
  // The same, with no wait.
  void ask_for_round();
  bool is_in_group() const { return folder_->journal() != nullptr; }
  // False if another sidecar may serve it, with no take-over.
  bool is_in_charge() const;
  // Publishes all that there is, and sends every later change through the journal.
  void begin_term(std::shared_ptr<Journal> journal);

  // Whether the folder has changed since it was last published.
  bool has_news() const;
  // A tenant that is not `in_use` need not find out that it has been taken over.
  bool is_due(bool in_use);
  // One round: publishes all WAL, with as recent a state of the other files as has been uploaded.
  void publish(const HeadFinder& heads);
  // Publishes all that there is. With `sweep`, it also deletes the objects that nothing names.
  void sync(const HeadFinder& heads, bool sweep);
  // Throws if the bucket is down, and says whether it has the tenant as ours.
  bool is_ours();
  // The WAL must have stopped. If these return, the mirror is closed.
  void unload(const HeadFinder& heads);
  void remove_from_bucket();

  void move_to(const io::Path& directory);
  void close() { folder_->close(); }
  // After close(), returns when nothing more is written to the folder.
  void await_last_round() { const std::lock_guard round(round_mutex_); }

 private:
  struct Round {
    bool is_complete = false;
    bool deletes = true;
    Root::State state = Root::OWNED;
  };

  // Notes how it went.
  void run(const std::function<void()>& work);
  void confirm();
  void note_lease(const LeaseRecord& record);
  void upload_everything();
  void find_orphans();
  void run_round(const HeadFinder& find_heads, const Round& round);
  void queue_uploads(const Snapshot& snapshot);
  void upload(Snapshot& snapshot, bool everything);
  // Moves `base_` as far on as it can. Returns false if there is none to publish.
  bool advance(Snapshot fresh);
  Heads uploaded_with(const Snapshot& snapshot, const Heads& heads) const;

  Tier& tier_;
  std::shared_ptr<Objects> objects_;
  std::shared_ptr<Folder> folder_;
  std::atomic<uint64_t> take_overs_ = 0;
  std::atomic<bool> may_be_unloaded_ = false;
  std::atomic<bool> is_a_groups_ = false;

  // One round at a time.
  std::mutex round_mutex_;
  io::Path directory_;
  Lease lease_;
  std::string damage_;               // That the last round got past.
  std::optional<Snapshot> base_;     // All uploaded: what is published.
  std::optional<Snapshot> pending_;  // A later one, which waits for large files.
  std::atomic<Clock::time_point> sweep_at_;

  mutable std::mutex mutex_;
  std::condition_variable round_ended_;
  Heads uploaded_;
  MirrorStatus status_;
  uint64_t published_changes_ = 0;
  Clock::time_point due_at_;
  bool is_awaited_ = false;
};

}  // namespace varve::remote
