#include "sidecar/remote/signature.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <fmt/chrono.h>

#include <algorithm>
#include <map>

#include "sidecar/io/digest.h"

namespace varve::remote {
namespace {

struct Scheme {
  std::string name;
  std::string header_prefix;
  std::string service;
};

std::string sha256_hex(std::string_view bytes) { return absl::BytesToHexString(io::sha256(bytes)); }

}  // namespace

std::vector<std::string> signature_headers(const Request& request, const Credentials& credentials,
                                           const std::string& region, Time time) {
  const bool is_googles = std::ranges::any_of(
      request.headers, [](const std::string& each) { return each.starts_with("x-goog-"); });
  const Scheme scheme =
      is_googles ? Scheme{"GOOG4", "x-goog-", "storage"} : Scheme{"AWS4", "x-amz-", "s3"};
  const std::string& url = request.url;
  const size_t host = url.find("://") + 3;
  const size_t path = url.find('/', host);
  const size_t query = std::min(url.find('?'), url.size());
  const std::string stamp = fmt::format(
      "{:%Y%m%dT%H%M%SZ}",
      fmt::gmtime(std::chrono::floor<std::chrono::seconds>(time).time_since_epoch().count()));
  // With this, the store also checks what it has received.
  const std::string body_hash = sha256_hex(request.body);

  std::vector<std::string> added{"host: " + url.substr(host, path - host),
                                 scheme.header_prefix + "date: " + stamp,
                                 scheme.header_prefix + "content-sha256: " + body_hash};
  if (!credentials.session_token.empty())
    added.push_back(scheme.header_prefix + "security-token: " + credentials.session_token);
  std::map<std::string, std::string> headers;
  for (const auto& lines : {request.headers, added}) {
    for (const std::string& line : lines)
      headers[absl::AsciiStrToLower(line.substr(0, line.find(':')))] =
          line.substr(line.find(": ") + 2);
  }
  const std::string names =
      absl::StrJoin(headers, ";", [](std::string* out, const auto& each) { *out += each.first; });
  const std::string canonical =
      fmt::format("{}\n{}\n{}\n{}\n\n{}\n{}", request.method, url.substr(path, query - path),
                  url.substr(std::min(query + 1, url.size())),
                  absl::StrJoin(headers, "\n", absl::PairFormatter(":")), names, body_hash);

  const std::vector<std::string> scope{stamp.substr(0, 8), region, scheme.service,
                                       absl::AsciiStrToLower(scheme.name) + "_request"};
  std::string key = scheme.name + credentials.secret;
  for (const std::string& part : scope) key = io::hmac_sha256(key, part);
  const std::string signature =
      io::hmac_sha256(key, fmt::format("{}-HMAC-SHA256\n{}\n{}\n{}", scheme.name, stamp,
                                       absl::StrJoin(scope, "/"), sha256_hex(canonical)));
  added.push_back(fmt::format(
      "Authorization: {}-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}", scheme.name,
      credentials.key_id, absl::StrJoin(scope, "/"), names, absl::BytesToHexString(signature)));
  return added;
}

}  // namespace varve::remote
