#include "sidecar/io/tcp_stream.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <future>
#include <thread>

#include "common/address.h"
#include "common/error.h"

namespace varve::io {
namespace {

constexpr int64_t kCancelCheckMs = 100;

using Addresses = std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)>;

Addresses resolve(const std::string& address) {
  const HostAndPort place = HostAndPort::parse(address).value();
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(place.host.c_str(), place.port.c_str(), &wanted, &found);
      error != 0) {
    throw Error(Code::kUnavailable, "could not find {}: {}", address, ::gai_strerror(error));
  }
  return {found, ::freeaddrinfo};
}

void close_tls(SSL* tls) {
  if (SSL_is_init_finished(tls) == 1) SSL_shutdown(tls);
  SSL_free(tls);
  ERR_clear_error();
}

}  // namespace

TcpStream::TcpStream(UniqueFd socket) : socket_(std::move(socket)), tls_(nullptr, close_tls) {}

void TcpStream::allow(std::chrono::steady_clock::duration time, Cancelled cancelled) {
  deadline_ = std::chrono::steady_clock::now() + time;
  cancelled_ = std::move(cancelled);
}

void TcpStream::connect(const std::string& address) {
  // A resolver knows no deadline, so it gets a thread that we need not wait for.
  std::packaged_task<Addresses()> lookup([address] { return resolve(address); });
  std::future<Addresses> resolved = lookup.get_future();
  std::thread(std::move(lookup)).detach();
  while (resolved.wait_for(std::chrono::milliseconds(kCancelCheckMs)) != std::future_status::ready)
    require_time();
  const Addresses found = resolved.get();
  int failure = 0;
  for (const addrinfo* each = found.get(); each != nullptr; each = each->ai_next) {
    socket_ = UniqueFd(::socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (socket_) tune_tcp(socket_.get());
    failure = socket_ && ::connect(socket_.get(), each->ai_addr, each->ai_addrlen) == 0 ? 0 : errno;
    if (socklen_t size = sizeof failure; failure == EINPROGRESS) {
      awaited_ = POLLOUT;
      wait();
      ::getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &failure, &size);
    }
    if (failure == 0) return;
  }
  throw Error::from_errno(failure, "could not connect");
}

size_t TcpStream::progress(ssize_t result, short plain_event) {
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

// An error that other work has left on this thread would be taken for ours.
size_t TcpStream::try_read(std::span<char> into) {
  if (tls_) ERR_clear_error();
  return progress(tls_ ? SSL_read(tls_.get(), into.data(), static_cast<int>(into.size()))
                       : ::recv(socket_.get(), into.data(), into.size(), 0),
                  POLLIN);
}

size_t TcpStream::try_write(std::string_view bytes) {
  if (tls_) ERR_clear_error();
  return progress(tls_ ? SSL_write(tls_.get(), bytes.data(), static_cast<int>(bytes.size()))
                       : ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                  POLLOUT);
}

void TcpStream::require_time() const {
  if (std::chrono::steady_clock::now() >= deadline_ || (cancelled_ && cancelled_()))
    throw Error(Code::kTimedOut, "the connection has taken too long to set up");
}

void TcpStream::wait() {
  for (pollfd watched{socket_.get(), std::exchange(awaited_, 0)};; require_time()) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    const int64_t turn_ms =
        std::min<int64_t>(left.count(), cancelled_ ? kCancelCheckMs : INT32_MAX);
    if (turn_ms > 0 && ::poll(&watched, 1, static_cast<int>(turn_ms)) > 0) return;
  }
}

size_t TcpStream::read_some(std::span<char> into) {
  for (;; wait()) {
    if (const size_t got = try_read(into); got > 0) return got;
  }
}

std::string TcpStream::read(size_t size) {
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) done += read_some(std::span(bytes).subspan(done));
  return bytes;
}

void TcpStream::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t sent = try_write(bytes);
    if (sent == 0) wait();
    bytes.remove_prefix(sent);
  }
}

void TcpStream::await_end() {
  awaited_ = POLLRDHUP;
  wait();
}

bool TcpStream::has_ended() const {
  pollfd watched{socket_.get(), POLLRDHUP};
  return ::poll(&watched, 1, 0) > 0;
}

void TcpStream::accept_tls(const TlsContext& context) {
  tls_.reset(SSL_new(context.get()));
  ensure(tls_ && SSL_set_fd(tls_.get(), socket_.get()) == 1, "OpenSSL takes a socket");
  ERR_clear_error();
  while (progress(SSL_accept(tls_.get()), 0) == 0) wait();
}

void TcpStream::connect_tls(const std::string& certificate, TlsContext context) {
  if (!context) context.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  tls_.reset(SSL_new(context.get()));
  ensure(tls_ && SSL_set_fd(tls_.get(), socket_.get()) == 1, "OpenSSL takes a socket");
  SSL_set_mode(tls_.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
  ERR_clear_error();
  while (progress(SSL_connect(tls_.get()), 0) == 0) wait();
  if (peer_certificate() != certificate)
    throw Error(Code::kUnavailable, "its certificate is not the one in etcd");
}

std::string TcpStream::peer_certificate() const {
  return pem_of(SSL_get0_peer_certificate(tls_.get()));
}

}  // namespace varve::io
