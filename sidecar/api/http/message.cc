#include "sidecar/api/http/message.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <curl/curl.h>

#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/serializer.hpp>
#include <boost/beast/http/string_body.hpp>

namespace varve::api {
namespace {

namespace beast = boost::beast::http;

constexpr uint32_t kMostHeaderBytes = 16 << 10;
constexpr uint64_t kMostBodyBytes = 64 << 10;
constexpr std::chrono::seconds kIdleTime{30};
constexpr std::chrono::seconds kRequestTime{10};
constexpr std::chrono::seconds kResponseTime{60};

void read_more(io::TcpStream& stream, std::string& unread) {
  std::array<char, 4096> buffer;
  unread.append(buffer.data(), stream.read_some(buffer));
}

HttpError refusal_of(const boost::beast::error_code& error) {
  if (error == beast::error::body_limit)
    return {413, {Code::kInvalid, "a request's body is at most {} bytes", kMostBodyBytes}};
  if (error == beast::error::header_limit)
    return {431, {Code::kInvalid, "a request's headers are at most {} bytes", kMostHeaderBytes}};
  return {400, {Code::kInvalid, "this is not an HTTP request: {}", error.message()}};
}

void read_target(const std::string& target, HttpRequest& request) {
  const size_t mark = std::min(target.find('?'), target.size());
  request.path = target.substr(0, mark);
  const std::vector<std::string> pairs =
      absl::StrSplit(target.substr(mark), absl::ByAnyChar("?&"), absl::SkipEmpty());
  for (const std::string& each : pairs) {
    const std::string pair = absl::StrReplaceAll(each, {{"+", " "}});
    const size_t equals = std::min(pair.find('='), pair.size());
    request.query[url_decoded(pair.substr(0, equals))] =
        url_decoded(pair.substr(std::min(equals + 1, pair.size())));
  }
}

}  // namespace

std::string url_decoded(std::string_view text) {
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &size), curl_free);
  return decoded ? std::string(decoded.get(), size) : throw std::bad_alloc();
}

HttpRequest read_request(io::TcpStream& stream, std::string& unread) {
  stream.allow(kIdleTime);
  if (unread.empty()) read_more(stream, unread);
  stream.allow(kRequestTime);
  beast::request_parser<beast::string_body> parser;
  parser.header_limit(kMostHeaderBytes);
  parser.body_limit(kMostBodyBytes);
  for (bool has_continued = false; !parser.is_done();) {
    boost::beast::error_code error;
    unread.erase(0, parser.put(boost::asio::buffer(unread), error));
    if (error && error != beast::error::need_more) throw refusal_of(error);
    if (unread.size() > kMostHeaderBytes + kMostBodyBytes)
      throw refusal_of(beast::error::body_limit);
    if (parser.is_done() || (!error && !unread.empty())) continue;
    if (parser.is_header_done() && parser.get().count("expect") > 0 &&
        !std::exchange(has_continued, true))
      stream.write("HTTP/1.1 100 Continue\r\n\r\n");
    read_more(stream, unread);
  }
  auto& message = parser.get();
  HttpRequest request{.method = std::string(message.method_string()),
                      .body = std::move(message.body()),
                      .keeps_alive = message.keep_alive()};
  read_target(std::string(message.target()), request);
  for (const auto& field : message) {
    std::string& value = request.headers[absl::AsciiStrToLower(std::string(field.name_string()))];
    value += (value.empty() ? "" : ", ") + std::string(field.value());
  }
  return request;
}

void write_response(io::TcpStream& stream, const HttpRequest& request, HttpResponse response) {
  beast::response<beast::string_body> message;
  message.result(response.status);
  for (const auto& [name, value] : response.headers) message.insert(name, value);
  message.keep_alive(request.keeps_alive);
  if (response.status != 204) message.content_length(response.body.size());
  if (request.method != "HEAD") message.body() = std::move(response.body);
  std::string bytes;
  boost::beast::error_code error;
  for (beast::response_serializer<beast::string_body> serializer(message);
       !error && !serializer.is_done();) {
    serializer.next(error, [&](auto&, const auto& buffers) {
      bytes += boost::beast::buffers_to_string(buffers);
      serializer.consume(boost::asio::buffer_size(buffers));
    });
  }
  stream.allow(kResponseTime);
  stream.write(bytes);
}

}  // namespace varve::api
