#include "sidecar/group/etcd.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <nlohmann/json.hpp>

#include "common/error.h"

namespace varve::group {
namespace {

using nlohmann::json;

constexpr std::chrono::milliseconds kEtcdTimeout{1500};

// The gateway has bytes in base64 and large numbers in quotes, and leaves out what is empty.
std::string bytes_in(const json& object, const char* field) {
  std::string bytes;
  absl::Base64Unescape(object.value(field, ""), &bytes);
  return bytes;
}

std::string version_in(const json& response) {
  const json& header = response.at("header");
  return header.value("cluster_id", "") + ' ' + header.value("revision", "");
}

json key_of(const std::string& key) { return {{"key", absl::Base64Escape(key)}}; }

json put_of(const std::string& key, const std::string& bytes) {
  return {{"key", absl::Base64Escape(key)}, {"value", absl::Base64Escape(bytes)}};
}

}  // namespace

Etcd::Etcd(std::vector<std::string> urls, remote::TlsFiles tls)
    : urls_(std::move(urls)), tls_(std::move(tls)) {}

std::vector<std::string> Etcd::parse_urls(std::string_view text) {
  std::vector<std::string> urls = absl::StrSplit(std::string(text), ',', absl::SkipWhitespace());
  for (std::string& url : urls) {
    absl::StripAsciiWhitespace(&url);
    if (url.ends_with('/')) url.pop_back();
    if (url.starts_with("https://") || url.starts_with("http://")) continue;
    throw Error(Code::kInvalid, "\"{}\" is not a URL of etcd", url)
        .with_hint("Write https://HOST:2379, with commas between several.");
  }
  return urls;
}

json Etcd::call(const char* method, const json& request) {
  const std::string body = request.dump();
  std::string failure;
  for (size_t tries = 0; tries < urls_.size(); ++tries) {
    size_t index = current_;
    const remote::Response response =
        http_.perform({.method = "POST",
                       .url = fmt::format("{}/v3/kv/{}", urls_[index], method),
                       .headers = {"Content-Type: application/json"},
                       .body = body,
                       .is_local = true,
                       .tls = &tls_},
                      kEtcdTimeout);
    json answer = json::parse(response.body, nullptr, false);
    if (response.is_success() && answer.contains("header")) return answer;
    failure = response.status == 0 ? fmt::format("{}: {}", urls_[index], response.failure)
                                   : fmt::format("{} says {}: {:.200}", urls_[index],
                                                 response.status, response.body);
    current_.compare_exchange_strong(index, (index + 1) % urls_.size());
  }
  throw Error(Code::kUnavailable, "etcd does not answer: {}", failure)
      .with_hint("Check that most of etcd's members run, and group.etcd and group.etcd_ca.");
}

std::string Etcd::version() { return version_in(call("range", key_of("/"))); }

Etcd::Listing Etcd::list(const std::string& prefix) {
  json request = key_of(prefix);
  request["range_end"] = absl::Base64Escape(prefix.substr(0, prefix.size() - 1) + '0');
  const json response = call("range", request);
  Listing listing{.version = version_in(response)};
  for (const json& each : response.value("kvs", json::array())) {
    listing.values[bytes_in(each, "key").substr(prefix.size())] = {
        bytes_in(each, "value"), std::stoll(each.value("mod_revision", "0"))};
  }
  return listing;
}

void Etcd::put(const std::string& key, const std::string& bytes) {
  call("put", put_of(key, bytes));
}

void Etcd::remove(const std::string& key) { call("deleterange", key_of(key)); }

bool Etcd::compare_and_swap(const std::string& key, int64_t revision, const std::string* bytes) {
  json condition = key_of(key);
  condition.update({{"target", "MOD"}, {"mod_revision", std::to_string(revision)}});
  const json change = bytes != nullptr ? json{{"request_put", put_of(key, *bytes)}}
                                       : json{{"request_delete_range", key_of(key)}};
  return call("txn", {{"compare", json::array({condition})}, {"success", json::array({change})}})
      .value("succeeded", false);
}

}  // namespace varve::group
