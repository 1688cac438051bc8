// What every call does first and last.
#pragma once

#include <grpcpp/server_context.h>

#include "proto/varve.pb.h"
#include "sidecar/service/caller.h"
#include "sidecar/tenant/registry.h"

namespace varve::service {

// The branch that a call names, kept open. A primary counts as connected meanwhile.
class Target {
 public:
  Target(const Caller& caller, const v1::Branch& named);

  tenant::Tenant& tenant() const { return *tenant_; }
  tenant::Branch* operator->() const { return branch_.get(); }
  tenant::Branch& operator*() const { return *branch_; }
  Epoch epoch() const { return epoch_; }
  // Throws if, since the call began, the tenant has left, the token has been revoked, or the caller
  // has been superseded as its primary.
  void check_epoch() const;

 private:
  const Caller& caller_;
  std::shared_ptr<tenant::Tenant> tenant_;
  std::shared_ptr<tenant::Branch> branch_;
  Epoch epoch_;
  tenant::Primary::Connection connection_;
};

void check_bindir(const std::string& bindir);

inline Cancelled cancelled(grpc::ServerContext* context) {
  return [context] { return context->IsCancelled(); };
}

template <typename Writer, typename Message>
void send(Writer* writer, const Message& message) {
  if (!writer->Write(message)) throw caller_gone();
}

}  // namespace varve::service
