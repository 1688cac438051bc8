#include "sidecar/api/grpc/forwarding.h"

#include "proto/varve.grpc.pb.h"

namespace varve::api {
namespace {

using Message = Forwarder::Message;

constexpr std::chrono::seconds kLongestConnecting{10};
constexpr std::chrono::milliseconds kConnectingTurn{100};

// Every request that is about a tenant names it in one of these ways.
std::string tenant_in(const Message& request) {
  const auto* fields = request.GetDescriptor();
  if (const auto* field = fields->FindFieldByName("tenant"))
    return request.GetReflection()->GetString(request, field);
  for (const char* name : {"branch", "from", "temporary", "header"}) {
    if (const auto* field = fields->FindFieldByName(name))
      return tenant_in(request.GetReflection()->GetMessage(request, field));
  }
  return "";
}

// In a stream both ways, a request gets one response or none.
bool is_answered(const Message& request) {
  const auto* append = dynamic_cast<const v1::AppendWalRequest*>(&request);
  return append == nullptr || append->flush() || append->acknowledge();
}

}  // namespace

std::string_view metadata_of(const grpc::ServerContext& call, const char* key) {
  const auto found = call.client_metadata().find(key);
  if (found == call.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

// On the wire, every shape of call is a stream both ways.
class Forwarder::Upstream {
 public:
  Upstream(const Forwarder& from, group::MemberRecord member,
           std::shared_ptr<grpc::Channel> channel, const std::string& tenant)
      : member_(std::move(member)),
        channel_(std::move(channel)),
        context_(grpc::ClientContext::FromServerContext(from.call_)),
        path_("/varve.v1.Sidecar/" + from.method_.name()),
        watch_(from.group_.watch(member_.id(), tenant, [this] { context_->TryCancel(); })) {
    const auto& grant = from.caller_.grant();
    if (from.caller_.is_server()) {
      context_->AddMetadata(
          kOnBehalfKey, fmt::format("{}/{}/{}", grant->record().tenant(), grant->record().branch(),
                                    grant->branch_id()));
    } else {
      context_->AddMetadata(kOnBehalfKey, grant ? "guest" : "owner");
      if (grant)
        context_->AddMetadata("authorization",
                              std::string(metadata_of(from.call_, "authorization")));
    }
    stream_.reset(grpc::internal::ClientReaderWriterFactory<Message, Message>::Create(
        channel_.get(), {path_.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING},
        context_.get()));
  }
  Upstream(const Upstream&) = delete;
  Upstream& operator=(const Upstream&) = delete;

  ~Upstream() {
    if (!has_finished_) {
      context_->TryCancel();
      stream_->Finish();
    }
  }

  bool write(const Message& request) { return stream_->Write(request); }
  bool read(Message& response) { return stream_->Read(&response); }

  // Passes the rest of the responses, and throws if the call has failed.
  void finish(Message& response, Send send) {
    stream_->WritesDone();
    while (read(response)) send(response);
    has_finished_ = true;
    if (const grpc::Status status = stream_->Finish(); !status.ok())
      throw error_from(member_, status);
  }

 private:
  group::MemberRecord member_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::string path_;
  std::shared_ptr<void> watch_;
  std::unique_ptr<grpc::ClientReaderWriter<Message, Message>> stream_;
  bool has_finished_ = false;
};

Forwarder::Forwarder(const control::Caller& caller, const Dialer& dialer,
                     const grpc::ServerContext& call, const char* method)
    : caller_(caller),
      group_(*caller.parts().group),
      dialer_(dialer),
      call_(call),
      method_(*v1::Done::descriptor()->file()->service(0)->FindMethodByName(method)),
      was_forwarded_(!metadata_of(call, kOnBehalfKey).empty()) {}

group::Group::Route Forwarder::route(const Message& request, const std::string& tenant) const {
  const std::string& name = method_.name();
  if (tenant.empty() || !caller_.may_name(tenant) || name == "FindPrimary" || name == "SwitchOver")
    return {};
  // It is how a tenant that has lost every copy is brought back.
  const auto* load = dynamic_cast<const v1::LoadTenantRequest*>(&request);
  if (load != nullptr && load->take_over() && group_.is_abandoned(tenant)) return {};
  const bool may_be_new = name == "ImportTenant" || name == "Follow" || load != nullptr;
  if (may_be_new && !was_forwarded_ && caller_.is_admin())
    return group_.place(tenant, caller_.cancelled());
  return group_.find_primary(tenant, !was_forwarded_, caller_.cancelled());
}

bool Forwarder::pass_on(const Exchange& exchange) const {
  const std::string tenant = tenant_in(exchange.request);
  group::Group::Route member;
  std::shared_ptr<grpc::Channel> channel;
  // Until something has been sent, it can wait for a failover, and go elsewhere.
  const auto deadline = std::chrono::system_clock::now() + kLongestConnecting;
  for (auto now = std::chrono::system_clock::now(); now < deadline && !caller_.cancelled()();
       now = std::chrono::system_clock::now()) {
    const group::Group::Route last = std::exchange(member, route(exchange.request, tenant));
    if (!member) return false;
    // A channel of shared memory reaches only as far as this host.
    if (method_.name() == "OpenChannel") return true;
    if (!last || last->id() != member->id()) channel = dialer_.channel_to(*member);
    if (channel->WaitForConnected(now + kConnectingTurn)) break;
  }
  if (!member) throw caller_gone();

  Upstream upstream(*this, *member, channel, tenant);
  const bool takes_turns = method_.client_streaming() && method_.server_streaming();
  do {
    if (!upstream.write(exchange.request)) break;
    if (!takes_turns || !is_answered(exchange.request)) continue;
    if (!upstream.read(exchange.response)) break;
    exchange.send(exchange.response);
  } while (exchange.read_next());
  // Or a stream that was cut off would seem to have ended.
  if (call_.IsCancelled()) throw caller_gone();
  upstream.finish(exchange.response, exchange.send);
  return true;
}

void Forwarder::ask_others(const Message& request, Message& response, Send send) const {
  if (was_forwarded_) return;
  for (const group::MemberRecord& member : group_.others_up()) {
    try {
      Upstream upstream(*this, member, dialer_.channel_to(member), "");
      upstream.write(request);
      upstream.finish(response, send);
    } catch (const Error& error) {
      if (error.code() != Code::kUnavailable) throw;
    }
  }
}

}  // namespace varve::api
