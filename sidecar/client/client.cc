#include "sidecar/client/client.h"

#include <absl/strings/ascii.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/support/client_interceptor.h>

#include "common/address.h"
#include "common/home.h"
#include "common/posix.h"

namespace varve {

namespace {

std::string stripped_variable(const char* name) {
  return std::string(absl::StripAsciiWhitespace(environment(name)));
}

// gRPC's own call credentials do not work on a Unix socket.
class TokenSender final : public grpc::experimental::ClientInterceptorFactoryInterface {
 public:
  explicit TokenSender(const std::string& token) : header_("Bearer " + token) {}

  grpc::experimental::Interceptor* CreateClientInterceptor(
      grpc::experimental::ClientRpcInfo* call) override {
    call->client_context()->AddMetadata("authorization", header_);
    return nullptr;
  }

 private:
  std::string header_;
};

std::shared_ptr<grpc::ChannelCredentials> tls_trusting(const std::string& ca_file) {
  grpc::SslCredentialsOptions options;
  if (!ca_file.empty()) options.pem_root_certs = read_file(ca_file).value_or("");
  if (!ca_file.empty() && options.pem_root_certs.find("CERTIFICATE") == std::string::npos) {
    throw Error(Code::kInvalid, "VARVE_CA: \"{}\" is not a file of certificates in PEM", ca_file);
  }
  return grpc::SslCredentials(options);
}

}  // namespace

Endpoint Endpoint::from_environment() {
  Endpoint found{sidecar_address(stripped_variable("VARVE_ADDRESS")),
                 stripped_variable("VARVE_TOKEN"), stripped_variable("VARVE_CA")};
  if (!found.ca_file.empty()) found.ca_file = fs::absolute(found.ca_file);
  if (std::ranges::all_of(found.token, absl::ascii_isgraph)) return found;
  throw Error(Code::kInvalid, "VARVE_TOKEN is not a token");
}

Client::Client(Reporter reporter, Endpoint endpoint)
    : reporter_(std::move(reporter)), endpoint_(std::move(endpoint)) {
  grpc_init();  // Never undone, since shutting gRPC down takes longer than most calls.
  const std::vector<std::string> members = split_addresses(addresses());
  for (const std::string& member : members) {
    connect_to(member);
    if (members.size() == 1 || leads_to_primaries()) return;
  }
  connect_to(members.at(0));  // The first call will say what is wrong.
}

bool Client::leads_to_primaries() const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(2));
  v1::FindPrimaryResponse response;
  return stub().FindPrimary(&context, {}, &response).ok();
}

void Client::connect_to(const std::string& member) {
  address_ = member;
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // A compute would use none.
  std::vector<std::unique_ptr<grpc::experimental::ClientInterceptorFactoryInterface>> senders;
  if (!token().empty()) senders.push_back(std::make_unique<TokenSender>(token()));
  const bool is_tcp = HostAndPort::parse(address()).has_value();
  stub_ = v1::Sidecar::NewStub(grpc::experimental::CreateCustomChannelWithInterceptors(
      (is_tcp ? "dns:///" : "unix:") + address(),
      is_tcp ? tls_trusting(ca_file()) : grpc::InsecureChannelCredentials(), arguments,
      std::move(senders)));
}

void Client::check(const grpc::Status& status) const {
  if (status.ok()) return;
  Error error = Error::from_wire(status.error_code(), status.error_message());
  // gRPC's own have no hint.
  if (error.code() == Code::kUnavailable && error.hint().empty()) {
    if (HostAndPort::parse(address())) {
      throw Error(Code::kUnavailable, "no sidecar answers at {}: {}", address(), error.what())
          .with_hint("Check VARVE_ADDRESS, and that VARVE_CA vouches for that name.");
    }
    const bool is_the_systems = fs::path(address()).parent_path() == kSystemHome;
    if (is_the_systems) require_own_home();
    if (const auto pid = running_sidecar(fs::path(address()).parent_path()); pid && *pid > 0) {
      throw Error(Code::kUnavailable, "the sidecar (pid {}) does not answer at \"{}\"", *pid,
                  address())
          .with_hint("It may be starting, stopping or hung: see its log. It is safe to kill it.");
    }
    throw Error(Code::kUnavailable, "no sidecar answers at \"{}\"", address())
        .with_hint(is_the_systems
                       ? "Start it with \"sudo systemctl start varve\", or with \"varve up\"."
                       : "Start one with \"varve up\", or check VARVE_DIR.");
  }
  throw std::move(error);
}

std::vector<std::string> Client::tenants_meant_by(const std::string& name) const {
  if (!name.empty()) return {name};
  const auto all = call(&Stub::ListTenants, v1::ListTenantsRequest());
  std::vector<std::string> names;
  names.reserve(all.tenants_size());
  for (const auto& each : all.tenants()) names.push_back(each.name());
  return names;
}

std::vector<std::string> Client::settings_awaiting_restart() const {
  const auto keys = call(&Stub::GetActivity, v1::GetActivityRequest()).settings_awaiting_restart();
  return {keys.begin(), keys.end()};
}

std::vector<v1::BranchInfo> Client::branches(const std::string& tenant) const {
  auto request = request_for<v1::ListBranchesRequest>(tenant);
  std::vector<v1::BranchInfo> all;
  read(&Stub::ListBranches, request, [&](const v1::BranchInfo& each) { all.push_back(each); });
  return all;
}

v1::BranchStatus Client::describe(const BranchRef& ref) const {
  return call(&Stub::GetStatus, request_for<v1::GetStatusRequest>(ref)).branches().at(0);
}

Lsn Client::resolve(const BranchRef& ref, const Point& point) const {
  auto request = request_for<v1::ResolvePointRequest>(ref);
  proto::set_point(*request.mutable_point(), point);
  return {call(&Stub::ResolvePoint, request).lsn()};
}

void Client::list_commits(const BranchRef& ref, const Point& since, uint64_t limit,
                          const std::function<void(const v1::Commit&)>& visitor) const {
  auto request = request_for<v1::ListCommitsRequest>(ref);
  proto::set_point(*request.mutable_since(), since);
  request.set_limit(limit);
  list_commits(request, visitor);
}

void Client::list_commits(const v1::ListCommitsRequest& request,
                          const std::function<void(const v1::Commit&)>& visitor) const {
  read(&Stub::ListCommits, request, [&](const v1::ListCommitsResponse& response) {
    for (const v1::Commit& commit : response.commits()) visitor(commit);
  });
}

}  // namespace varve
