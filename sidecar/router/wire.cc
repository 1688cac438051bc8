#include "sidecar/router/wire.h"

#include <openssl/ssl.h>
#include <poll.h>

#include <array>

#include "common/error.h"
#include "sidecar/io/digest.h"

namespace varve::router {
namespace {

constexpr std::string_view kAlpn = "\x0Apostgresql";

int choose_protocol(SSL*, const unsigned char** chosen, unsigned char* size,
                    const unsigned char* offered, unsigned int offered_size, void*) {
  return offered_size > 0 && SSL_select_next_proto(const_cast<unsigned char**>(chosen), size,
                                                   io::octets(kAlpn), kAlpn.size(), offered,
                                                   offered_size) == OPENSSL_NPN_NEGOTIATED
             ? SSL_TLSEXT_ERR_OK
             : SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

io::TlsContext load_router_tls(const fs::path& certificate, const fs::path& key) {
  io::TlsContext context = io::load_tls_files(certificate, key);
  SSL_CTX_set_alpn_select_cb(context.get(), choose_protocol, nullptr);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
  // No PostgreSQL client resumes a session.
  SSL_CTX_set_options(context.get(), SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_num_tickets(context.get(), 0);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  return context;
}

char Wire::peek() {
  char byte = 0;
  while (progress(::recv(socket_.get(), &byte, 1, MSG_PEEK), POLLIN) == 0) wait();
  return byte;
}

Message Wire::read_message() {
  const std::string header = read(5);
  const uint32_t size = read_big_endian(header.substr(1));
  if (size < 4 || size > kLongestPacket)
    throw Error(Code::kInvalid, "a message of {} bytes is not allowed here", size);
  return {header[0], read(size - 4)};
}

void Wire::start_tls(const io::TlsContext& context, bool is_direct) {
  accept_tls(context);
  const unsigned char* protocol = nullptr;
  unsigned int size = 0;
  SSL_get0_alpn_selected(tls_.get(), &protocol, &size);
  if (is_direct && size == 0)
    throw Error(Code::kInvalid, "direct TLS needs the ALPN protocol \"postgresql\"");
}

std::string Wire::server_name() const {
  const char* name = tls_ ? SSL_get_servername(tls_.get(), TLSEXT_NAMETYPE_host_name) : nullptr;
  return name != nullptr ? name : "";
}

// As in RFC 5929: by the hash of its signature, or SHA-256 in place of a weak one.
std::string Wire::certificate_hash() const {
  X509* const certificate = tls_ ? SSL_get_certificate(tls_.get()) : nullptr;
  int kind = NID_undef;
  if (certificate != nullptr)
    X509_get_signature_info(certificate, &kind, nullptr, nullptr, nullptr);
  const EVP_MD* digest =
      EVP_get_digestbynid(kind == NID_md5 || kind == NID_sha1 ? NID_sha256 : kind);
  std::string hash(EVP_MAX_MD_SIZE, '\0');
  unsigned int size = 0;
  if (digest != nullptr) X509_digest(certificate, digest, io::writable_octets(hash), &size);
  return hash.substr(0, size);
}

struct Wire::Flow {
  Wire& from;
  Wire& to;
  bool has_ended = false;
  std::string_view unsent;
  std::array<char, 16 << 10> buffer;

  // Says whether it got anywhere.
  bool step() {
    if (has_ended) return false;
    try {
      if (unsent.empty()) unsent = {buffer.data(), from.try_read(buffer)};
      const size_t sent = unsent.empty() ? 0 : to.try_write(unsent);
      unsent.remove_prefix(sent);
      return sent > 0;
    } catch (const Error&) {
      has_ended = true;
      return true;
    }
  }
};

void relay(Wire& client, Wire& server) {
  Wire::Flow up{client, server};
  Wire::Flow down{server, client};
  while (!down.has_ended && !up.has_ended) {
    client.awaited_ = server.awaited_ = 0;
    const bool went_up = up.step();
    if (down.step() || went_up) continue;
    std::array<pollfd, 2> watched{
        {{client.socket_.get(), client.awaited_}, {server.socket_.get(), server.awaited_}}};
    // A closed socket is always ready, and the flow that would find that out may be waiting.
    if (server.awaited_ == 0) watched[1].fd = -1;
    ::poll(watched.data(), watched.size(), -1);
    if ((watched[0].revents & (POLLERR | POLLHUP)) != 0 && !up.unsent.empty()) return;
  }
  // The server's last words say why it has stopped listening.
  while (!down.has_ended && down.step()) {
  }
}

}  // namespace varve::router
