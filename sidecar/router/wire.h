#pragma once

#include <chrono>

#include "common/posix.h"
#include "sidecar/io/network.h"
#include "sidecar/router/protocol.h"

struct ssl_st;

namespace varve::router {

// Sets a context up for PostgreSQL's clients.
io::TlsContext load_router_tls(const fs::path& certificate, const fs::path& key);

// A socket that does not block, perhaps with TLS. It reads no more than it is asked for, so that
// another process can go on from there. Its end throws kCancelled, and its deadline kTimedOut.
class Wire {
 public:
  explicit Wire(UniqueFd socket);

  const UniqueFd& socket() const { return socket_; }
  void allow(std::chrono::seconds time) { deadline_ = std::chrono::steady_clock::now() + time; }

  char peek();
  std::string read(size_t size);
  Message read_message();
  void write(std::string_view bytes);
  // Returns when the other end has closed it.
  void await_end();

  // With `is_direct`, the client must say by ALPN that it speaks PostgreSQL.
  void start_tls(const io::TlsContext& context, bool is_direct);
  bool has_tls() const { return tls_ != nullptr; }
  // These two are empty if there is none.
  std::string server_name() const;
  std::string certificate_hash() const;

  // Copies both ways until either has closed its end.
  friend void relay(Wire& client, Wire& server);

 private:
  struct Flow;

  // These return 0 if they would have to wait, and note for what.
  size_t try_read(std::span<char> into);
  size_t try_write(std::string_view bytes);
  size_t progress(ssize_t result, short plain_event);
  void wait();

  UniqueFd socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  std::chrono::steady_clock::time_point deadline_;
  short awaited_ = 0;
};

void relay(Wire& client, Wire& server);

}  // namespace varve::router
