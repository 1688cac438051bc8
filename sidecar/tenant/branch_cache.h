#pragma once

#include <condition_variable>
#include <set>
#include "sidecar/branch/branch.h"
#include "sidecar/tenant/catalog.h"
#include "sidecar/tenant/tuning.h"

namespace varve::tenant {

// The branches that are in memory. One is opened on first use and closed when idle, so an idle one
// costs only its line in the catalog. The tenant's lock guards this.
class BranchCache {
 public:
  BranchCache(const branch::BranchContext& context, io::Path directory,
              const Tuning::Duration& idle_after)
      : context_(context), directory_(std::move(directory)), idle_after_(idle_after) {}

  // That may take calls to the bucket, so it lets go of `lock` meanwhile, and `catalog` may change.
  std::shared_ptr<branch::Branch> open(std::unique_lock<std::mutex>& lock, const Catalog& catalog,
                                       std::string id);
  // Runs `work` without `lock`, and lets nobody open the branch meanwhile. False if it is in use.
  bool while_closed(std::unique_lock<std::mutex>& lock, const std::string& id,
                    const std::function<void()>& work);
  void await_openings(std::unique_lock<std::mutex>& lock) {
    opened_.wait(lock, [this] { return opening_.empty(); });
  }
  // Null if it is closed.
  std::shared_ptr<branch::Branch> find(const std::string& id) const;
  std::vector<std::shared_ptr<branch::Branch>> all() const;

  // Of all that have been open, by folder.
  remote::Mirror::Heads heads() const;
  // Empty if it has never been open.
  std::optional<uint64_t> size_of(const std::string& id) const;
  // Tells each what the catalog now says of it.
  void update(const Catalog& catalog);
  // Those that nobody has asked for lately, and nobody holds.
  std::vector<std::shared_ptr<branch::Branch>> idle() const;
  void close_idle();
  // Closes the deleted ones, and removes the folders that the catalog has not.
  void sweep(const Catalog& catalog);
  // A folder has been made, which the catalog may never name.
  void expect_strays() { may_have_strays_ = true; }
  // Closes all that nobody holds.
  void close_unheld();

 private:
  using Clock = std::chrono::steady_clock;
  struct Entry {
    std::shared_ptr<branch::Branch> branch;
    Clock::time_point used_at;

    // To close one would wait for its flush, under the tenant's lock.
    bool is_held() const { return branch.use_count() > 1 || branch->ingester().is_flushing(); }
  };

  struct Closed {
    Lsn head;
    uint64_t size_bytes = 0;
  };

  using Entries = std::map<std::string, Entry>;

  // Until the result goes, which takes the lock again.
  std::shared_ptr<void> mark_as_opening(std::unique_lock<std::mutex>& lock, const std::string& id);
  bool is_idle(const Entry& entry) const;
  void make_room();
  void close(Entries::iterator entry);
  void close_if(const std::function<bool(const Entries::value_type&)>& can_close);

  const branch::BranchContext& context_;
  io::Path directory_;
  const Tuning::Duration& idle_after_;
  Entries entries_;
  std::map<std::string, Closed> closed_;
  bool may_have_strays_ = true;
  std::set<std::string> opening_;
  std::condition_variable opened_;
};

}  // namespace varve::tenant
