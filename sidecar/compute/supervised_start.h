// How the sidecar starts a server. It runs "varve start" confined, and so never itself opens files
// that a branch's superuser may have replaced with links.
#pragma once

#include <stop_token>

#include "sidecar/compute/directory.h"
#include "sidecar/compute/signing_key.h"
#include "sidecar/tenant/registry.h"

namespace varve::compute {

// Where those servers reach the sidecar. Every call there needs a server's token.
fs::path servers_socket();

class SupervisedStarter {
 public:
  SupervisedStarter(tenant::Registry& registry, const SigningKey& key);

  // Returns the one that runs already, if there is one. Unless it `may_supersede`, it refuses a
  // branch whose last primary ran elsewhere.
  RunningServer start(const BranchRef& ref, bool may_supersede, const std::stop_token& stop) const;
  // For when its server has ended.
  void clean_up(const BranchRef& ref) const;
  // The branches whose last server the sidecar started. Removes what others have left.
  std::vector<BranchRef> find_supervised() const;

  struct Holder {
    BranchRef ref;
    std::string branch_id;
  };
  // Empty unless it is the token of one of these servers.
  std::optional<Holder> check_token(std::string_view token) const;

 private:
  fs::path socket_folder(const BranchRef& ref) const;
  std::string token_for(const Holder& holder) const;

  tenant::Registry& registry_;
  const SigningKey& key_;
  fs::path program_ = fs::read_symlink("/proc/self/exe");  // Before an upgrade can replace it.
};

}  // namespace varve::compute
