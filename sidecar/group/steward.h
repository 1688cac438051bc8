#pragma once

#include <future>
#include <list>

#include "sidecar/group/peers.h"
#include "sidecar/group/tenancy.h"

namespace varve::group {

// Runs one tenant's Node: gives it the time, etcd and the network, and opens and closes the tenant
// as it decides. steward_primary.cc has what only the primary does. Thread-safe.
class Steward final : public std::enable_shared_from_this<Steward>, private Node::Host {
 public:
  struct Context {
    tenant::Registry& registry;
    importing::Followers& followers;
    Coordinator& coordinator;
    Peers& peers;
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
  void tend_links();
  void keep_offering(const std::string& id, uint64_t term);
  void extend_service(Instant confirmed_at);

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
  std::map<std::pair<uint64_t, std::string>, std::future<void>> links_;  // By term and member.
  std::future<void> prefetching_;
  Instant prefetch_due_at_;
  Instant chores_due_at_;
  std::jthread thread_;
};

}  // namespace varve::group
