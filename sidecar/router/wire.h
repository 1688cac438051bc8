#pragma once

#include "sidecar/io/tcp_stream.h"
#include "sidecar/router/protocol.h"

namespace varve::router {

// Sets a context up for PostgreSQL's clients.
io::TlsContext load_router_tls(const fs::path& certificate, const fs::path& key);

// A connection that speaks PostgreSQL's protocol.
class Wire : public io::TcpStream {
 public:
  using TcpStream::TcpStream;

  char peek();
  Message read_message();

  // With `is_direct`, the client must say by ALPN that it speaks PostgreSQL.
  void start_tls(const io::TlsContext& context, bool is_direct);
  // These two are empty if there is none.
  std::string server_name() const;
  std::string certificate_hash() const;

  // Copies both ways until either has closed its end.
  friend void relay(Wire& client, Wire& server);

 private:
  struct Flow;
};

void relay(Wire& client, Wire& server);

}  // namespace varve::router
