// Connections that pass calls on to another member of a group. Each side shows its certificate, and
// accepts only the one that etcd has for the other.
#pragma once

#include <grpcpp/grpcpp.h>

#include "sidecar/group/connection.h"

namespace varve::api {

class Dialer {
 public:
  Dialer(std::filesystem::path certificate, std::filesystem::path key)
      : certificate_(std::move(certificate)), key_(std::move(key)) {}

  // It shares its connection with no other.
  std::shared_ptr<grpc::Channel> channel_to(const group::MemberRecord& member) const;

 private:
  std::filesystem::path certificate_;
  std::filesystem::path key_;
};

// What a failed call to a member stands for.
Error error_from(const group::MemberRecord& member, const grpc::Status& status);

// Of the caller, in PEM. Empty if it has shown none.
std::string certificate_of(const grpc::ServerContext& call);

}  // namespace varve::api
