#include "sidecar/cli/client.h"

#include <grpcpp/create_channel.h>

#include <cstdlib>

#include "proto/convert.h"

namespace varve::cli {

Client::Client() {
  const char* address = std::getenv("VARVE_ADDRESS");
  socket_ = socket_path(address == nullptr ? "" : address);
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  stub_ = v1::Sidecar::NewStub(grpc::CreateCustomChannel(
      "unix:" + socket_.native(), grpc::InsecureChannelCredentials(), arguments));
}

void Client::check(const grpc::Status& status) const {
  if (status.ok()) return;
  Error error = Error::from_wire(status.error_code(), status.error_message());
  // gRPC's own have no hint.
  if (error.code() == Code::kUnavailable && error.hint().empty()) {
    throw Error(Code::kUnavailable, "no sidecar answers at \"{}\"", socket_.native())
        .with_hint("Start one with \"varve up\", or check VARVE_DIR.");
  }
  throw std::move(error);
}

v1::BranchStatus Client::describe(const BranchRef& ref) const {
  v1::GetStatusRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  return call(&Stub::GetStatus, request).branches().at(0);
}

Lsn Client::resolve(const BranchRef& ref, const Point& point) const {
  v1::ResolvePointRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  proto::set_point(*request.mutable_point(), point);
  return {call(&Stub::ResolvePoint, request).lsn()};
}

void Client::list_commits(const BranchRef& ref, const std::optional<Point>& since, uint64_t limit,
                          const std::function<void(const v1::Commit&)>& visitor) const {
  v1::ListCommitsRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  if (since) proto::set_point(*request.mutable_since(), *since);
  request.set_limit(limit);
  read(&Stub::ListCommits, request, [&](const v1::ListCommitsResponse& response) {
    for (const v1::Commit& commit : response.commits()) visitor(commit);
  });
}

}  // namespace varve::cli
