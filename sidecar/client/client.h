#pragma once

#include <grpcpp/client_context.h>

#include <memory>
#include <optional>

#include "proto/convert.h"
#include "proto/varve.grpc.pb.h"

namespace varve {

struct Endpoint {
  std::string address;
  // These two may be empty.
  std::string token;
  std::string ca_file;

  // VARVE_ADDRESS or else the socket in VARVE_DIR, VARVE_TOKEN and VARVE_CA.
  static Endpoint from_environment();
};

// REF, or REF@POINT.
struct Moment {
  BranchRef ref;
  std::optional<Point> point;
};

// Tells the user about work that takes a while.
struct Reporter {
  using Progress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

  std::function<void(const std::string&)> notice = [](const std::string& text) {
    fmt::print(stderr, "{}\n", text);
  };
  // These show that something is going on, for as long as their results live.
  std::function<std::shared_ptr<void>(const char*)> activity = [](const char*) { return nullptr; };
  std::function<Progress()> copying = [] { return [](uint64_t, uint64_t) {}; };
};

template <typename Request>
Request request_for(const BranchRef& ref) {
  Request request;
  proto::set_branch(*request.mutable_branch(), ref);
  return request;
}

template <typename Request>
Request request_for(const std::string& tenant) {
  Request request;
  request.set_tenant(tenant);
  return request;
}

// A connection to a sidecar, for the command or for the sidecar itself.
class Client {
 public:
  using Stub = v1::Sidecar::Stub;

  explicit Client(Reporter reporter = {}, Endpoint endpoint = Endpoint::from_environment());

  // The one that it uses, and the list that it chose that from.
  const std::string& address() const { return address_; }
  const std::string& addresses() const { return endpoint_.address; }
  const std::string& token() const { return endpoint_.token; }
  const std::string& ca_file() const { return endpoint_.ca_file; }
  const Reporter& reporter() const { return reporter_; }
  // An empty one is left out.
  template <typename... Args>
  void notice(fmt::format_string<Args...> format, Args&&... args) const {
    if (const auto text = fmt::format(format, std::forward<Args>(args)...); !text.empty())
      reporter_.notice(text);
  }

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

  // Passes each message of a streamed response.
  template <typename Request, typename Response, typename Visitor>
  void read(std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(grpc::ClientContext*,
                                                                          const Request&),
            const Request& request, Visitor visitor) const {
    grpc::ClientContext context;
    const auto reader = (stub().*method)(&context, request);
    for (Response response; reader->Read(&response);) visitor(response);
    check(reader->Finish());
  }

  // All of them, for an empty name.
  std::vector<std::string> tenants_meant_by(const std::string& name) const;
  std::vector<std::string> settings_awaiting_restart() const;
  // Of all tenants, for an empty name.
  std::vector<v1::BranchInfo> branches(const std::string& tenant) const;
  v1::BranchStatus describe(const BranchRef& ref) const;
  Lsn resolve(const BranchRef& ref, const Point& point) const;
  void list_commits(const v1::ListCommitsRequest& request,
                    const std::function<void(const v1::Commit&)>& visitor) const;
  // All of them, or unless `limit` is 0, the first few.
  void list_commits(const BranchRef& ref, const Point& since, uint64_t limit,
                    const std::function<void(const v1::Commit&)>& visitor) const;

 private:
  void connect_to(const std::string& member);
  bool leads_to_primaries() const;

  Reporter reporter_;
  Endpoint endpoint_;
  std::string address_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace varve
