#include "sidecar/api/grpc/dialer.h"

#include <grpcpp/security/tls_certificate_verifier.h>

#include "common/error.h"
#include "common/posix.h"
#include "proto/varve.grpc.pb.h"

namespace varve::api {
namespace {

namespace tls = grpc::experimental;

constexpr std::chrono::milliseconds kTurn{100};

class Pin final : public tls::ExternalCertificateVerifier {
 public:
  explicit Pin(std::string certificate) : certificate_(std::move(certificate)) {}

  bool Verify(tls::TlsCustomVerificationCheckRequest* request, std::function<void(grpc::Status)>,
              grpc::Status* verdict) override {
    if (request->peer_cert() != certificate_)
      *verdict = {grpc::StatusCode::UNAUTHENTICATED, "its certificate is not the one in etcd"};
    return true;
  }
  void Cancel(tls::TlsCustomVerificationCheckRequest*) override {}

 private:
  std::string certificate_;
};

// gRPC's blocking streams cannot give each message a deadline.
class MemberConnection final : public group::Connection {
 public:
  MemberConnection(group::MemberRecord member, const std::shared_ptr<grpc::Channel>& channel)
      : member_(std::move(member)),
        stub_(v1::Sidecar::NewStub(channel)),
        stream_(stub_->PrepareAsyncConfer(&context_, &queue_)) {}

  ~MemberConnection() override {
    context_.TryCancel();
    drain();
    if (has_started_ && !has_finished_) finish();
    queue_.Shutdown();
  }

  group::Reply call(const group::Request& request, group::Clock::duration timeout,
                    const Cancelled& cancelled) override {
    const auto deadline = std::chrono::system_clock::now() + timeout;
    if (!std::exchange(has_started_, true)) {
      stream_->StartCall(begin());
      await(deadline, cancelled);
    }
    request.SerializeToString(out_.mutable_data());
    stream_->Read(&in_, begin());
    stream_->Write(out_, begin());
    await(deadline, cancelled);
    group::Reply reply;
    ensure(reply.ParseFromString(in_.data()), "a member's reply is well formed");
    return reply;
  }

 private:
  void* begin() {
    ++pending_;
    return this;
  }

  void await(std::chrono::system_clock::time_point deadline, const Cancelled& cancelled) {
    bool are_ok = true;
    for (; pending_ > 0; --pending_) {
      void* tag = nullptr;
      bool is_ok = false;
      while (queue_.AsyncNext(&tag, &is_ok, std::chrono::system_clock::now() + kTurn) !=
             grpc::CompletionQueue::GOT_EVENT) {
        if (std::chrono::system_clock::now() > deadline || cancelled())
          throw error_from(member_, {grpc::StatusCode::CANCELLED, ""});
      }
      are_ok &= is_ok;
    }
    if (!are_ok) throw error_from(member_, finish());
  }

  void drain() {
    void* tag = nullptr;
    for (bool is_ok = false; pending_ > 0; --pending_) queue_.Next(&tag, &is_ok);
  }

  grpc::Status finish() {
    has_finished_ = true;
    grpc::Status status;
    stream_->Finish(&status, begin());
    drain();
    return status;
  }

  group::MemberRecord member_;
  std::unique_ptr<v1::Sidecar::Stub> stub_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::MemberMessage, v1::MemberMessage>> stream_;
  v1::MemberMessage out_;
  v1::MemberMessage in_;
  int pending_ = 0;
  bool has_started_ = false;
  bool has_finished_ = false;
};

}  // namespace

std::shared_ptr<grpc::Channel> Dialer::channel_to(const group::MemberRecord& member) const {
  grpc_init();  // Never undone, as in Listeners.
  tls::TlsChannelCredentialsOptions options;
  options.set_certificate_provider(std::make_shared<tls::StaticDataCertificateProvider>(
      member.certificate(),
      std::vector<tls::IdentityKeyCertPair>{
          {read_file(key_).value_or(""), read_file(certificate_).value_or("")}}));
  options.watch_root_certs();
  options.watch_identity_key_cert_pairs();
  // The pin is stricter than these.
  options.set_verify_server_certs(false);
  options.set_check_call_host(false);
  options.set_certificate_verifier(
      tls::ExternalCertificateVerifier::Create<Pin>(member.certificate()));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  return grpc::CreateCustomChannel("dns:///" + member.address(), tls::TlsCredentials(options),
                                   arguments);
}

std::unique_ptr<group::Connection> Dialer::operator()(const group::MemberRecord& member) const {
  return std::make_unique<MemberConnection>(member, channel_to(member));
}

Error error_from(const group::MemberRecord& member, const grpc::Status& status) {
  Error error = Error::from_wire(status.error_code(), status.error_message());
  // gRPC's own have no hint.
  const bool is_lost = status.ok() || error.code() == Code::kCancelled ||
                       (error.code() == Code::kUnavailable && error.hint().empty());
  if (!is_lost) return error;
  return Error(Code::kUnavailable, "member {} does not answer at {}{}{}",
               group::name_in(member.id()), member.address(),
               error.code() == Code::kUnavailable ? ": " : "",
               error.code() == Code::kUnavailable ? error.what() : "")
      .with_hint("\"varve group status\" shows the members.");
}

std::string certificate_of(const grpc::ServerContext& call) {
  const auto context = call.auth_context();
  if (!context) return "";
  const auto values = context->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  return values.empty() ? "" : std::string(values[0].data(), values[0].size());
}

}  // namespace varve::api
