#pragma once

#include <chrono>

#include "common/cancelled.h"
#include "sidecar/io/network.h"

struct ssl_st;

namespace varve::io {

// A socket that does not block, perhaps with TLS. It reads no more than it is asked for, so that
// another process can go on from there. Its end throws kCancelled, and its deadline kTimedOut.
class TcpStream {
 public:
  explicit TcpStream(UniqueFd socket);

  const UniqueFd& socket() const { return socket_; }
  // Being cancelled counts as the deadline. It is asked only while the other end is silent.
  void allow(std::chrono::steady_clock::duration time, Cancelled cancelled = nullptr);
  // For one that has no socket. `address` is HOST:PORT, and each of the host's is tried.
  void connect(const std::string& address);

  size_t read_some(std::span<char> into);
  std::string read(size_t size);
  void write(std::string_view bytes);
  // Whether the other end has closed it, and a wait for that.
  bool has_ended() const;
  void await_end();

  void accept_tls(const TlsContext& context);
  // Throws unless the server has that very certificate. `context` is for showing one of our own.
  void connect_tls(const std::string& certificate, TlsContext context = nullptr);
  // In PEM. Empty if it has shown none.
  std::string peer_certificate() const;
  bool has_tls() const { return tls_ != nullptr; }

 protected:
  // These return 0 if they would have to wait, and note for what.
  size_t try_read(std::span<char> into);
  size_t try_write(std::string_view bytes);
  size_t progress(ssize_t result, short plain_event);
  void wait();

  UniqueFd socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  short awaited_ = 0;

 private:
  void require_time() const;

  std::chrono::steady_clock::time_point deadline_;
  Cancelled cancelled_;
};

}  // namespace varve::io
