#pragma once

#include <stop_token>

#include "common/branch_ref.h"
#include "sidecar/tenant/branch_cache.h"
#include "sidecar/tenant/read_stats.h"

namespace varve::tenant {

struct Options {
  uint64_t open_layer_bytes = 32 << 20;
  size_t redo_workers = 2;
  Codec codec = Codec::kLz4;
  std::shared_ptr<const Tuning> tuning = std::make_shared<Tuning>();
  // Called when a branch's name is gone, to stop its servers and remove their directories.
  std::function<void(const BranchRef&)> on_deleted;
  // Has a server replay the branch's WAL into a directory, and returns that.
  std::function<io::Path(const BranchRef&, const std::stop_token&)> recover;
  // Throws if no server would start in a new directory.
  std::function<void(const BranchRef&)> rehearse;
};

struct NewBranch {
  std::string name;  // Empty for a temporary branch.
  std::string from;
  Point point;
  Time expires;           // The epoch for never.
  bool is_exact = false;  // See fork_at().
};

// A temporary branch on which a masking script has run, and what it is to become.
struct MaskedBranch {
  std::string temporary;
  std::string name;
  Time expires;
  std::string script;
  std::string database;
  std::string columns;
  std::string token_id;
  bool replaces = false;
};

// One Postgres cluster with its history. branching.cc has the operations on its branches.
class Tenant {
 public:
  // With a mirror, its files are reached through that and not through `disk`.
  Tenant(io::Disk& disk, std::shared_ptr<remote::Mirror> mirror, io::Path directory,
         const io::Path& scratch_directory, const Options& options);

  const std::string& name() const { return context_.tenant; }
  const wal::ControlFile& cluster() const { return context_.cluster; }
  std::string pg_bindir() const { return redo_.bindir(); }
  const Options& options() const { return options_; }
  // As it was when the tenant was opened.
  const TenantRecord& record() const { return record_; }
  const io::Path& directory() const { return directory_; }
  Time opened_at() const { return opened_at_; }
  io::Disk& disk() const { return context_.disk; }
  // Null without a bucket.
  remote::Mirror* mirror() const { return mirror_.get(); }
  uint64_t take_overs() const { return context_.take_overs(); }
  const branch::Gate& gate() const { return gate_; }
  Catalog catalog() const;
  // Empty if the catalog has no such branch.
  BranchRecord record_of(const std::string& id) const;
  // Throws if it has none of that name.
  BranchRecord record_named(const std::string& name) const;
  redo::Pool& redo() { return redo_; }
  const branch::Quota& quota() const { return quota_; }
  branch::Quota& quota() { return quota_; }
  // Null if the disk has no scheduler.
  io::Share* share() const { return share_.get(); }
  const ReadStats& read_stats() const { return read_stats_; }
  ServerStats& server_stats() const { return server_stats_; }
  // Counts a batch of GetPage, and logs it if it was slow.
  void note_read(branch::Branch& branch, const branch::PageBatch& batch);

  // A branch must not be held for longer than its tenant.
  std::shared_ptr<branch::Branch> branch(const std::string& name);
  std::shared_ptr<branch::Branch> branch_with_id(const std::string& id);
  std::vector<std::shared_ptr<branch::Branch>> open_branches() const;
  // Of all the branches that have been open since the tenant was opened.
  remote::Mirror::Heads heads() const;
  // Whether the last try to open that branch, or any, failed.
  bool failed_to_open(const std::string& id) const;
  bool has_unopenable_branch() const;

  // These return the id of the branch that they make; restore() that of the saved head.
  std::string create(const NewBranch& request, const Cancelled& cancelled);
  std::string reset(const std::string& name, bool dry_run);
  std::string restore(const std::string& name, const Point& point, bool dry_run,
                      const Cancelled& cancelled);
  std::string publish_masked(const MaskedBranch& masked, const Cancelled& cancelled);
  // The followed server has taken another path from `lsn` on. Returns the name of the saved head.
  std::string rewind_followed(Lsn lsn, const Cancelled& cancelled);

  void remove(const std::string& name, bool force);
  // Who writes the branch from its head on. These store only what is news.
  void note_minor(const branch::Branch& branch, uint32_t minor);
  void note_guest(const branch::Branch& branch, const std::string& token_id);
  // `change` is given a copy of the branch's record. Returns that, once it is stored.
  BranchRecord edit(const std::string& name, const std::function<void(BranchRecord&)>& change);
  // `change` is given a copy of the catalog, for its retention and its limits.
  void configure(const std::function<void(Catalog&)>& change);
  void set_pg_bindir(const std::string& bindir);
  // When this returns, its WAL and its catalog change no more, and calls fail until resume().
  void suspend();
  void resume() { gate_.open(); }
  // Readies the tenant for deletion. It is of no more use.
  void shut_down(bool force);
  // Before its folder is moved, which a flush would take for damage.
  void stop_ingest();

  // Deletes what has expired, closes and stops what is idle, and counts the quota.
  void tidy();
  // For a stop or a check. Damage to the last frame of a log would pass for a torn write.
  void finish_logs() const;
  // Changes a branch's files while nobody has it open. Returns false if it is in use.
  bool while_closed(const std::string& id, const std::function<void()>& work);
  // Runs work that may open every branch. If none was open, none stays so.
  void visit(const std::function<void()>& work);
  // Stores the new horizons, by branch id, and returns what must then be kept.
  Catalog::Retained advance_horizons(const std::map<std::string, branch::Horizon>& horizons);
  // Held by whoever rewrites or removes this tenant's files.
  std::mutex& maintenance_mutex() { return maintenance_mutex_; }

 private:
  // These need `mutex_`.
  const BranchRecord& require(const std::string& name) const;
  std::shared_ptr<branch::Branch> open_branch(std::unique_lock<std::mutex>& lock, std::string id);
  BranchRecord sprout(branch::Branch& base, wal::Head fork, const PrimaryRecord& primary = {});
  std::string set_aside(branch::Branch& old, const BranchRecord& heir, std::string_view occasion);
  void commit(Catalog next);
  void apply_policy();

  void require_unprotected(const std::string& name) const;
  void stop_primary(const std::string& id, bool force);
  void remove_locked(const std::string& name, bool force);  // Needs `change_mutex_`.
  std::optional<std::string> find_expired() const;
  void remove_expired();

  void count_quota();

  std::shared_ptr<remote::Mirror> mirror_;
  io::Path directory_;
  Time opened_at_ = now();
  branch::Gate gate_;
  branch::Quota quota_;
  ReadStats read_stats_;
  mutable ServerStats server_stats_;
  std::shared_ptr<io::Share> share_;
  Options options_;
  TenantRecord record_;
  redo::Pool redo_;
  branch::BranchContext context_;
  std::mutex maintenance_mutex_;
  // One change of the catalog at a time. It is taken before `mutex_`, and may be held through
  // waits.
  std::mutex change_mutex_;

  mutable std::mutex mutex_;
  Catalog catalog_;
  BranchCache open_;
  std::set<std::string> unopenable_;  // By id.
  bool is_shut_down_ = false;
  // A write of the catalog failed, and may yet have reached the disk.
  bool catalog_in_doubt_ = false;
};

}  // namespace varve::tenant
