#pragma once

#include "sidecar/control/caller.h"

namespace varve::control {

// The branch that a call names, kept open. A primary counts as connected meanwhile.
class Target {
 public:
  Target(const Caller& caller, const v1::Branch& named);

  const Caller& caller() const { return caller_; }
  tenant::Tenant& tenant() const { return *tenant_; }
  branch::Branch* operator->() const { return branch_.get(); }
  branch::Branch& operator*() const { return *branch_; }
  Epoch epoch() const { return epoch_; }
  // Throws if, since the call began, the tenant has left, the token has been revoked, or the caller
  // has been superseded as its primary.
  void check_epoch() const;

 private:
  const Caller& caller_;
  std::shared_ptr<tenant::Tenant> tenant_;
  std::shared_ptr<branch::Branch> branch_;
  Epoch epoch_;
  branch::WalAcceptor::Connection connection_;
};

// Throws if the caller is a guest, whose server would run with the sidecar's privileges.
void require_confinement_of_guests(const Target& branch);
void check_bindir(const std::string& bindir);

}  // namespace varve::control
