// The port of the HTTP API and the console. See docs/internals/http.md.
#pragma once

#include "sidecar/control/caller.h"
#include "sidecar/io/tcp_server.h"

namespace varve::api {

class Site;

struct HttpOptions {
  // These two are HOST:PORT, or empty.
  std::string address;
  std::string advertised;
  io::TlsContext tls;                  // Null on loopback.
  std::vector<std::string> overrides;  // The sidecar's own -o.
};

// With no address, it opens a port on loopback when an administrator first asks for a link.
class HttpServer {
 public:
  HttpServer(control::Parts& parts, HttpOptions options);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  void set_tls(io::TlsContext tls);
  // Cuts its connections off, and ends its operations.
  void stop();
  // Returns when its requests have ended, which may be waiting for a server or a disk.
  void join() { server_.reset(); }

 private:
  void listen(const std::string& address);
  std::string console_link(std::shared_ptr<control::Grant> grant);
  void serve(io::TcpServer::Connection connection);

  HttpOptions options_;
  std::unique_ptr<Site> site_;
  std::atomic<int> signed_in_ = 0;  // Connections.
  std::mutex mutex_;
  bool is_stopped_ = false;
  std::unique_ptr<io::TcpServer> server_;
};

}  // namespace varve::api
