#include "sidecar/router/wire.h"

#include <openssl/err.h>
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

void close_tls(SSL* tls) {
  if (SSL_is_init_finished(tls) == 1) SSL_shutdown(tls);
  SSL_free(tls);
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

Wire::Wire(UniqueFd socket) : socket_(std::move(socket)), tls_(nullptr, close_tls) {}

size_t Wire::progress(ssize_t result, short plain_event) {
  if (result > 0) return result;
  if (tls_) {
    const int reason = SSL_get_error(tls_.get(), static_cast<int>(result));
    ERR_clear_error();
    if (reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE) {
      awaited_ |= reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
      return 0;
    }
  } else if (result < 0 && (errno == EAGAIN || errno == EINTR)) {
    awaited_ = static_cast<short>(awaited_ | plain_event);
    return 0;
  }
  throw Error(Code::kCancelled, "the connection was closed");
}

size_t Wire::try_read(std::span<char> into) {
  return progress(tls_ ? SSL_read(tls_.get(), into.data(), static_cast<int>(into.size()))
                       : ::recv(socket_.get(), into.data(), into.size(), 0),
                  POLLIN);
}

size_t Wire::try_write(std::string_view bytes) {
  return progress(tls_ ? SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()))
                       : ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                  POLLOUT);
}

void Wire::wait() {
  const auto left_ms =
      (deadline_ - std::chrono::steady_clock::now()) / std::chrono::milliseconds(1);
  pollfd watched{socket_.get(), std::exchange(awaited_, 0)};
  if (left_ms <= 0 || ::poll(&watched, 1, static_cast<int>(left_ms)) == 0)
    throw Error(Code::kTimedOut, "the connection has taken too long to set up");
}

char Wire::peek() {
  char byte = 0;
  while (progress(::recv(socket_.get(), &byte, 1, MSG_PEEK), POLLIN) == 0) wait();
  return byte;
}

std::string Wire::read(size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const size_t got = try_read(std::span(bytes).subspan(done));
    if (got == 0) wait();
    done += got;
  }
  return bytes;
}

Message Wire::read_message() {
  const std::string header = read(5);
  const uint32_t size = read_big_endian(header.substr(1));
  if (size < 4 || size > kLongestPacket)
    throw Error(Code::kInvalid, "a message of {} bytes is not allowed here", size);
  return {header[0], read(size - 4)};
}

void Wire::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t sent = try_write(bytes);
    if (sent == 0) wait();
    bytes.remove_prefix(sent);
  }
}

void Wire::await_end() {
  awaited_ = POLLRDHUP;
  wait();
}

void Wire::start_tls(const io::TlsContext& context, bool is_direct) {
  tls_.reset(SSL_new(context.get()));
  ensure(tls_ && SSL_set_fd(tls_.get(), socket_.get()) == 1, "OpenSSL takes a socket");
  while (progress(SSL_accept(tls_.get()), 0) == 0) wait();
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
