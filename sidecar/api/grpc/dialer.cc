#include "sidecar/api/grpc/dialer.h"

#include <grpcpp/security/tls_certificate_verifier.h>

#include "common/error.h"
#include "common/posix.h"

namespace varve::api {
namespace {

namespace tls = grpc::experimental;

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

Error error_from(const group::MemberRecord& member, const grpc::Status& status) {
  return group::error_from(
      member,
      status.ok() ? caller_gone() : Error::from_wire(status.error_code(), status.error_message()));
}

std::string certificate_of(const grpc::ServerContext& call) {
  const auto context = call.auth_context();
  if (!context) return "";
  const auto values = context->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  return values.empty() ? "" : std::string(values[0].data(), values[0].size());
}

}  // namespace varve::api
