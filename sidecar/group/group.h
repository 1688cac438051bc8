// This sidecar as a member of a group. docs/internals/group.md has the design.
#pragma once

#include "sidecar/group/steward.h"
#include "sidecar/placement/ownership.h"

namespace varve::group {

struct Options {
  std::string name;
  std::vector<std::string> etcd_urls;
  remote::TlsFiles etcd_tls;
  // All of this member's record but its id, as it is now.
  std::function<MemberRecord()> describe_self;
  std::shared_ptr<Identity> identity;

  // These reach the parts of the sidecar that lie above.
  std::function<std::vector<TokenRecord>()> own_tokens;
  std::function<void(const TokenList&)> set_tokens;
  std::function<void()> share_revocations;
  std::function<std::vector<std::string>()> awake_branches;
  std::function<bool(const BranchRef&)> has_server;
  std::function<void(const BranchRef&, bool interrupts)> stop_servers;
  std::function<void(const std::string& packet)> cancel_query;
  std::function<void(const BranchRef&)> remove_servers;
  std::function<std::string(const std::string&)> answer_http;
};

// Thread-safe. group.cc has its upkeep, routes.cc finds tenants, and moves.cc moves them.
class Group {
 public:
  // It does nothing until start().
  Group(tenant::Registry& registry, importing::Followers& followers,
        placement::Ownership& ownership, Options options);
  ~Group();

  // Throws if etcd answers and has a group that this sidecar cannot join.
  void start();
  // Acknowledges nothing more.
  void stop();

  const std::string& self() const { return peers_.self(); }
  const Peers& peers() const { return peers_; }
  Coordinator::Reading reading() const { return coordinator_.reading(); }
  // The reading says how it went.
  void try_to_refresh();
  bool has_plain_etcd() const;
  // Why that member cannot do its part, by tenant.
  std::map<std::string, std::string> problems_of(const std::string& id) const;

  // Whether a member has that certificate.
  bool trusts(std::string_view certificate) const;
  // A member's request.
  Reply answer(const Request& request);

  // Returns when a tenant that has just been adopted is served.
  void enrol(const std::string& tenant);
  // The result is to be called once the tenant has been deleted or unloaded.
  std::function<void()> prepare_to_retire(const std::string& tenant);
  // Has the other members stop their servers on a deleted branch, and remove their directories.
  void remove_servers_elsewhere(const BranchRef& ref) const;
  // For those that their routers have started. With no branch, on all of the tenant's.
  void stop_servers_elsewhere(const BranchRef& ref, bool interrupts) const;
  // Throws unless etcd answers.
  void require_etcd() { coordinator_.refresh(); }
  void share_secrets(const std::string& tenant);
  // Returns when two members have stored the change. Null revokes.
  void set_token(const std::string& id, const TokenRecord* token);

  // routes.cc. These give null for this member, and for a tenant that the group lacks.
  using Route = std::optional<MemberRecord>;
  // Waits a while for a failover. With `may_forward` off, it waits for this member alone.
  Route find_primary(const std::string& tenant, bool may_forward, const Cancelled& cancelled);
  // Throws at once if there is none to be had.
  Route primary_now(const std::string& tenant) const;
  // The same for a tenant that may be new, which goes to the member with the fewest.
  Route place(const std::string& tenant, const Cancelled& cancelled);
  // No member that has its last commits is up.
  bool is_abandoned(const std::string& tenant) const;
  bool has_server(const BranchRef& ref) const { return options_.has_server(ref); }
  // The member whose router has a server on that branch, or can start one.
  Route find_server(const BranchRef& ref);
  // Another member that has one, if there is such.
  Route ask_for_server(const BranchRef& ref) const;
  BranchRecord describe_branch(const BranchRef& ref);
  std::vector<MemberRecord> others_up() const;
  // While the result lives, `cancel` is called if that member goes down or loses the tenant.
  std::shared_ptr<void> watch(const std::string& id, const std::string& tenant,
                              std::function<void()> cancel);

  // moves.cc. `to` may be empty. Returns the new primary's name.
  std::string switch_over(const std::string& tenant, const std::string& to);
  // These return a warning.
  std::string drain(const std::string& name, const Cancelled& cancelled);
  std::string remove(const std::string& name, const Cancelled& cancelled);

 private:
  struct Watch {
    std::string id;
    std::string tenant;
    std::function<void()> cancel;
  };

  void run(const std::stop_token& stop);
  void keep_reading_etcd(const std::stop_token& stop);
  void join();
  void note_view(const View& view);
  void tend_stewards(const View& view, bool has_news);
  std::shared_ptr<Steward> steward_of(const std::string& tenant);
  std::shared_ptr<Steward> find_steward(const std::string& tenant) const;
  // Has the other members read etcd. Returns how many have.
  size_t spread();
  void note_change();
  void retire(const std::string& tenant, const std::string& enrolment);

  void cancel_lost_calls(const View& view);
  std::string least_loaded(const View& view, const std::vector<std::string>& ids) const;
  Reply ask(const Request& request, Clock::duration timeout);
  const View::Stored<MemberRecord>& require_member(const View& view, const std::string& name) const;
  std::vector<std::string> hand_over_all(const std::string& id, const Cancelled& cancelled);

  tenant::Registry& registry_;
  placement::Ownership& ownership_;
  Options options_;
  Membership membership_;
  Etcd etcd_;
  Coordinator coordinator_;
  Peers peers_;
  DiskProbe disk_probe_;
  Steward::Context context_;
  std::string joined_group_;  // In this run.
  Instant stewards_due_at_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::shared_ptr<Steward>> stewards_;
  std::map<std::string, std::string> unloadable_;  // Why a steward could not be made.
  std::list<Watch> watches_;
  std::string tokens_group_;
  bool is_stopping_ = false;

  std::jthread reader_;
  std::jthread thread_;
};

}  // namespace varve::group
