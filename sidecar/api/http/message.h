// HTTP/1.1 on a connection, by Boost.Beast, whose headers stay in one file.
#pragma once

#include <map>
#include <optional>

#include "common/error.h"
#include "sidecar/io/tcp_stream.h"

namespace varve::api {

struct HttpRequest {
  std::string method;
  std::string path;  // Still encoded.
  std::map<std::string, std::string> query;
  std::map<std::string, std::string> headers;  // By their names in lower case.
  std::string body;
  bool keeps_alive = false;

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct HttpResponse {
  int status = 200;
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

// A failure that has a status of its own, beyond what its code implies.
struct HttpError : Error {
  HttpError(int its_status, Error error) : Error(std::move(error)), status(its_status) {}
  int status;
};

// `unread` has the bytes that came after the last request.
HttpRequest read_request(io::TcpStream& stream, std::string& unread);
void write_response(io::TcpStream& stream, const HttpRequest& request, HttpResponse response);

std::string url_decoded(std::string_view text);

}  // namespace varve::api
