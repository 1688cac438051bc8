#pragma once

#include <grpcpp/client_context.h>

#include <memory>

#include "common/home.h"
#include "proto/varve.grpc.pb.h"

namespace varve::cli {

// The command's connection to the sidecar: VARVE_ADDRESS, or else the one in VARVE_DIR.
class Client {
 public:
  using Stub = v1::Sidecar::Stub;

  Client();

  const std::filesystem::path& socket() const { return socket_; }
  Stub& stub() const { return *stub_; }
  // Throws the error that a status stands for.
  void check(const grpc::Status& status) const;

  template <typename Request, typename Response>
  Response call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                const Request& request) const {
    grpc::ClientContext context;
    Response response;
    check((stub().*method)(&context, request, &response));
    return response;
  }

  v1::BranchStatus describe(const BranchRef& ref) const;

 private:
  std::filesystem::path socket_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace varve::cli
