// What every call does first and last.
#pragma once

#include <grpcpp/server_context.h>

#include "proto/varve.pb.h"
#include "sidecar/tenant/registry.h"

namespace varve::service {

// Turns what `body` throws into the call's status.
grpc::Status answer(const std::function<void()>& body);

// With a bucket, a tenant that is missing may be on its way here, so a server is told to wait.
std::shared_ptr<tenant::Tenant> find_for_server(tenant::Registry& registry,
                                                const std::string& name);

// The branch that a call names, kept open. A primary counts as connected meanwhile.
class Target {
 public:
  Target(tenant::Registry& registry, const v1::Branch& named);

  tenant::Tenant& tenant() const { return *tenant_; }
  tenant::Branch* operator->() const { return branch_.get(); }
  tenant::Branch& operator*() const { return *branch_; }
  Epoch epoch() const { return epoch_; }
  // Throws if the tenant is leaving, or the caller is a primary that has been superseded since.
  void check_epoch() const;

 private:
  std::shared_ptr<tenant::Tenant> tenant_;
  std::shared_ptr<tenant::Branch> branch_;
  Epoch epoch_;
  tenant::Primary::Connection connection_;
};

std::string branch_name(const v1::Branch& named);
void check_bindir(const std::string& bindir);

inline ingest::Cancelled cancelled(grpc::ServerContext* context) {
  return [context] { return context->IsCancelled(); };
}

template <typename Writer, typename Message>
void send(Writer* writer, const Message& message) {
  if (!writer->Write(message)) throw Error(Code::kCancelled, "the caller has gone");
}

}  // namespace varve::service
