#include "sidecar/api/http/server.h"

#include <absl/cleanup/cleanup.h>
#include <netdb.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include "common/address.h"
#include "sidecar/api/http/site.h"

namespace varve::api {
namespace {

using Stage = io::TcpServer::Stage;

constexpr size_t kMostStrangers = 256;
constexpr int kMostSignedIn = 256;
constexpr std::chrono::seconds kHandshakeTime{10};

Site::Visitor visitor_of(const io::TcpServer::Connection& connection, const io::TcpStream& stream) {
  std::array<char, NI_MAXHOST> address{};
  ::getnameinfo(reinterpret_cast<const sockaddr*>(&connection.address), connection.address_size,
                address.data(), address.size(), nullptr, 0, NI_NUMERICHOST);
  return {connection.tls != nullptr, io::local_port(stream.socket()), address.data(),
          [tls = connection.tls](const std::string& host) {
            return tls && X509_check_host(SSL_CTX_get0_certificate(tls.get()), host.data(),
                                          host.size(), 0, nullptr) == 1;
          },
          [&stream] { return stream.has_ended(); }};
}

}  // namespace

HttpServer::HttpServer(control::Parts& parts, HttpOptions options)
    : options_(std::move(options)),
      site_(std::make_unique<Site>(parts, std::vector{options_.address, options_.advertised},
                                   options_.overrides)) {
  parts.console_link = std::bind_front(&HttpServer::console_link, this);
  parts.answer_http = std::bind_front(&Site::answer_member, site_.get());
  if (!options_.address.empty()) listen(options_.address);
}

HttpServer::~HttpServer() {
  stop();
  join();
}

void HttpServer::listen(const std::string& address) {
  server_ =
      std::make_unique<io::TcpServer>("varve http", io::listen_on_port(address), options_.tls,
                                      kMostStrangers, std::bind_front(&HttpServer::serve, this));
}

void HttpServer::set_tls(io::TlsContext tls) {
  const std::lock_guard lock(mutex_);
  if (server_) server_->set_tls(std::move(tls));
}

void HttpServer::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  if (server_) server_->stop();
  lock.unlock();
  site_->stop();
}

std::string HttpServer::console_link(std::shared_ptr<control::Grant> grant) {
  const std::lock_guard lock(mutex_);
  if (is_stopped_) throw Error(Code::kUnavailable, "the sidecar is stopping");
  if (options_.address.empty() && grant && !grant->record().tenant().empty()) {
    throw Error(Code::kDenied, "this sidecar has no console for guests")
        .with_hint("Its administrator can set http.listen.");
  }
  if (!server_) listen("");
  HostAndPort place = HostAndPort::parse(options_.address).value_or(HostAndPort{"127.0.0.1"});
  place.port = std::to_string(server_->port());
  place = HostAndPort::parse(options_.advertised).value_or(place);
  const bool is_secure = options_.tls || !is_loopback(place.host);
  return fmt::format("{}://{}{}", is_secure ? "https" : "http", place.for_url(),
                     site_->sign_in_link(std::move(grant)));
}

void HttpServer::serve(io::TcpServer::Connection connection) {
  io::TcpStream stream(std::move(connection.socket));
  bool is_signed_in = false;
  const absl::Cleanup release = [&] {
    connection.on_stage(Stage::kReleased);
    if (is_signed_in) --signed_in_;
  };
  try {
    Site::Visitor visitor = visitor_of(connection, stream);
    // Past the limit it stays among the strangers, of whom the oldest make way.
    visitor.on_signed_in = [&] {
      if (is_signed_in || signed_in_ >= kMostSignedIn) return;
      is_signed_in = true;
      ++signed_in_;
      connection.on_stage(Stage::kKnown);
    };
    stream.allow(kHandshakeTime);
    if (connection.tls) stream.accept_tls(connection.tls);
    HttpRequest request;
    std::string unread;
    try {
      do {
        request = read_request(stream, unread);
        write_response(stream, request, site_->answer(request, visitor));
      } while (request.keeps_alive);
    } catch (const HttpError& error) {
      write_response(stream, {}, Site::refuse(error));
    }
  } catch (const std::exception&) {
    // It has gone, or has been silent for too long.
  }
}

}  // namespace varve::api
