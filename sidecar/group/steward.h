#pragma once

#include <future>
#include <list>

#include "sidecar/group/disk_probe.h"
#include "sidecar/group/peers.h"
#include "sidecar/group/tenancy.h"

namespace varve::group {

// Runs one tenant's Node: gives it the time, etcd and the network, and opens and closes the tenant
// as it decides. steward_primary.cc and steward_links.cc have what only the primary does.
// Thread-safe.
class Steward final : public std::enable_shared_from_this<Steward>, private Node::Host {
 public:
  struct Context {
    tenant::Registry& registry;
    importing::Followers& followers;
    Coordinator& coordinator;
    Peers& peers;
    const DiskProbe& disk_probe;
    // Called when a tenant begins or ceases to be served.
    std::function<void()> on_change;
  };

  Steward(std::string tenant, const Context& context);
  ~Steward();

  void start();
  // Acknowledges nothing more, and leaves the tenant as it is.
  void request_stop();
  void join();
  // There is news in etcd.
  void wake();

  Receipt answer(const Offer& offer);
  // Returns when this member serves the tenant, and can commit.
  void take_over();
  // Has a standby fetch what it would need first as the primary. A failure only makes that slower.
  void prefetch(Instant deadline);
  // Gives the group the tenant's secrets, if they have changed.
  void share_secrets();

  bool is_serving() const { return Clock::now() < serves_until_.load(); }
  // The tenant has left the group, and nothing of it is here.
  bool is_done() const { return is_done_; }
  std::string problem() const;
  void note_problem(std::string problem, Clock::duration lifetime = std::chrono::hours(1));

 private:
  class Feed;
  struct Link;
  using Lock = std::unique_lock<std::mutex>;
  enum class Phase { kClosed, kOpening, kOpen };

  bool has_folder() const override { return tenancy_.has_folder(); }
  bool is_busy() const override { return phase_ != Phase::kClosed; }
  void set_folder_aside() override;

  void run(const std::stop_token& stop);
  void step();
  void enrol_or_leave(const Coordinator::Reading& reading);
  void notify();
  void prefetch_if_due();

  // steward_primary.cc
  // Null once that term has ended. Needs the lock.
  Leader* leader_of(uint64_t term);
  bool wants_publication();
  void begin_leading(const Assignment& assignment);
  void open(const std::shared_ptr<Feed>& feed);
  void end_leading();
  void make_way_if_disk_stalls(const std::vector<std::string>& candidates, Instant now);
  void extend_service(Instant confirmed_at);

  // steward_links.cc. All but keep_offering() need the lock, and let go of it for I/O.
  void tend_links();
  // Null too once that member is no follower.
  Leader* leader_of(const Link& link);
  // When its thread has something to do.
  Instant due_at(const Link& link, Instant now);
  void keep_offering(Link& link);
  bool is_for_commit_to_send(const Link& link, Instant now);
  // Sends what it can without waiting, and wakes the links' threads for the rest.
  void send_offers(Lock& lock);
  // Returns when `position` may have come nearer to being acknowledged.
  void await_receipt(uint64_t term, uint64_t position, Lock& lock);
  // Reads the receipt of the link's offer, which it first sends if none is on its way.
  void exchange(Link& link, Lock& lock, absl::FunctionRef<bool()> is_over);
  // Returns false if `work` has lost the connection.
  bool use(Link& link, Lock& lock, absl::FunctionRef<void()> work);
  void take_receipt(const Link& link, const Receipt& receipt, Instant sent_at);

  const std::string tenant_;
  const Context& context_;
  const io::Path directory_;
  Tenancy tenancy_;
  std::atomic<Instant> serves_until_;
  std::atomic<bool> is_done_ = false;
  std::mutex secrets_mutex_;
  std::mutex prefetch_mutex_;

  mutable std::mutex mutex_;
  std::condition_variable_any woken_;
  std::condition_variable has_offers_;
  std::condition_variable has_receipts_;
  Node node_;
  std::map<std::string, std::shared_ptr<Link>> links_;  // By member.
  Phase phase_ = Phase::kClosed;
  uint64_t term_ = 0;  // For which it is being opened, or is open.
  bool is_woken_ = false;
  bool is_stopping_ = false;
  bool has_set_aside_ = true;
  std::string problem_;
  Instant problem_ends_at_;

  // These are the thread's own.
  std::shared_ptr<Feed> feed_;
  std::future<void> opening_;
  std::list<std::future<void>> link_threads_;
  std::future<void> prefetching_;
  Instant prefetch_due_at_;
  Instant chores_due_at_;
  std::jthread thread_;
};

}  // namespace varve::group
