#include "sidecar/remote/s3_bucket.h"

#include <absl/strings/str_replace.h>
#include <algorithm>
#include <pugixml.hpp>
#include <random>
#include <sstream>
#include <thread>

#include "common/posix.h"
#include "sidecar/remote/signature.h"

namespace varve::remote {
namespace {

using namespace std::chrono_literals;

// S3 wants at least 5 MiB in each part but the last.
constexpr uint64_t kPartBytes = 8 << 20;
// Google Cloud Storage ignores an ETag in a write's condition, so its tags are generations.
constexpr std::string_view kGenerationTag = "generation ";
constexpr auto kFirstBackoff = 20ms;
constexpr auto kLongestBackoff = 1000ms;

std::string first_set(std::initializer_list<std::string> choices) {
  const auto* found = std::ranges::find_if_not(choices, &std::string::empty);
  return found == choices.end() ? "" : *found;
}

std::string region_of(const BucketOptions& options) {
  return first_set(
      {options.region, environment("AWS_REGION"), environment("AWS_DEFAULT_REGION"), "us-east-1"});
}

std::string bucket_url(const BucketOptions& options, const std::string& bucket) {
  std::string endpoint = first_set(
      {options.endpoint, environment("AWS_ENDPOINT_URL_S3"), environment("AWS_ENDPOINT_URL")});
  if (endpoint.empty()) {
    const std::string host = fmt::format("s3.{}.amazonaws.com", region_of(options));
    // Amazon's certificate does not cover a name with dots.
    if (bucket.find('.') == std::string::npos) return fmt::format("https://{}.{}", bucket, host);
    endpoint = "https://" + host;
  }
  if (!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) {
    throw Error(Code::kInvalid, "the endpoint \"{}\" begins with neither https:// nor http://",
                endpoint);
  }
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint + '/' + bucket;
}

std::string query_text(const std::map<std::string, std::string>& query) {
  std::string text;
  for (const auto& [name, value] : query) {
    text += fmt::format("{}{}={}", text.empty() ? '?' : '&', name, url_encoded(value));
  }
  return text;
}

bool is_passing(const Exchange& exchange) {
  const Response& response = exchange.response;
  // The completion of an upload sends its status first, and may fail afterwards.
  if (response.is_success())
    return exchange.request.method == "POST" && !xml_field(response, "Error/Code").empty();
  // 409 is for conditional writes that have raced.
  return response.status == 0 || response.status == 408 || response.status == 409 ||
         response.status == 429 || (response.status >= 500 && response.status != 501) ||
         xml_field(response, "Error/Code") == "RequestTimeout";
}

std::string tag_in(const Response& response) {
  return response.generation.empty() ? response.tag
                                     : std::string(kGenerationTag) + response.generation;
}

std::string complaint(const Response& response) {
  if (response.status == 0) return response.failure;
  const std::string code = xml_field(response, "Error/Code");
  if (code.empty()) return fmt::format("HTTP {}", response.status);
  return fmt::format("HTTP {} {}: {}", response.status, code, xml_field(response, "Error/Message"));
}

// Anything up to the limit, so that callers who failed together do not return together.
std::chrono::milliseconds jittered(std::chrono::milliseconds limit) {
  thread_local std::minstd_rand random(std::random_device{}());
  return std::chrono::milliseconds(
      std::uniform_int_distribution<int64_t>(1, limit.count())(random));
}

}  // namespace

S3Bucket::S3Bucket(const BucketOptions& options)
    : Bucket(options.url),
      region_(region_of(options)),
      timeout_(options.timeout),
      http_(is_stopping()),
      credentials_([this] { return find_credentials(http_, region_); }) {
  const std::string path = options.url.substr(std::string_view("s3://").size()) + '/';
  const std::string bucket = path.substr(0, path.find('/'));
  if (bucket.empty() || url_encoded(bucket) != bucket) {
    throw Error(Code::kInvalid, "\"{}\" does not name a bucket", options.url);
  }
  base_url_ = bucket_url(options, bucket);
  prefix_ = path.substr(bucket.size() + 1);
}

std::string S3Bucket::url_of(const std::string& key, const Query& query) const {
  return base_url_ + '/' + absl::StrReplaceAll(url_encoded(prefix_ + key), {{"%2F", "/"}}) +
         query_text(query);
}

void S3Bucket::fail(Error error) {
  set_problem(error.what());
  throw std::move(error);
}

Http::Signer S3Bucket::signer() {
  return [this](const Request& request) {
    try {
      return signature_headers(request, credentials_.get(), region_, now());
    } catch (const Error& error) {
      fail(error);
    }
  };
}

Error S3Bucket::refusal(const Response& response) const {
  const std::string code = xml_field(response, "Error/Code");
  const std::string said = complaint(response);
  if (code == "NoSuchBucket") {
    return Error(Code::kRefused, "the bucket of {} does not exist: {}", url(), said)
        .with_hint("Make it, or check remote.url and remote.endpoint.");
  }
  if (response.status == 301 || response.status == 307 || code == "AuthorizationHeaderMalformed") {
    return Error(Code::kRefused, "{} is in another region: {}", url(), said)
        .with_hint("Set remote.region or AWS_REGION.");
  }
  if (response.status == 401 || response.status == 403 || code.ends_with("Token")) {
    return Error(Code::kRefused, "{} refuses our credentials: {}", url(), said)
        .with_hint("They must allow us to get, put, list and delete.");
  }
  if (response.status == 501) {
    return {Code::kRefused,
            "{} does not support conditional writes, or another call that we need: {}", url(),
            said};
  }
  return {Code::kRefused, "{} refuses a request: {}", url(), said};
}

void S3Bucket::send_all(std::span<Exchange> exchanges, Statuses tolerated) {
  if (exchanges.empty()) return;
  std::vector<Exchange*> left;
  for (Exchange& each : exchanges) left.push_back(&each);
  auto deadline = std::chrono::steady_clock::now() + timeout_;
  for (auto backoff = kFirstBackoff;; backoff = std::min(2 * backoff, kLongestBackoff)) {
    // Half, so that one stuck connection leaves time for another.
    http_.perform(left, timeout_ / 2, signer());
    const size_t done = std::erase_if(left, [&](const Exchange* each) {
      const Response& response = each->response;
      if (!response.generation.empty()) has_generations_ = true;
      if (is_passing(*each)) return false;
      if (response.is_success() || (std::ranges::count(tolerated, response.status) > 0 &&
                                    xml_field(response, "Error/Code") != "NoSuchBucket")) {
        return true;
      }
      fail(refusal(response));
    });
    if (left.empty()) return set_problem("");
    if (done > 0) {
      deadline = std::chrono::steady_clock::now() + timeout_;
    } else if (backoff > kFirstBackoff && std::chrono::steady_clock::now() >= deadline) {
      fail({Code::kTimedOut, "the bucket {} does not answer: {}", url(),
            complaint(left[0]->response)});
    }
    std::this_thread::sleep_for(jittered(backoff));
  }
}

Response S3Bucket::send(Request request, Statuses tolerated) {
  Exchange exchange{std::move(request)};
  send_all({&exchange, 1}, tolerated);
  return std::move(exchange.response);
}

void S3Bucket::read(std::span<const RangeRead> reads) {
  const auto range_of = [](const RangeRead& each) {
    return fmt::format("{}-{}", each.offset, each.offset + each.into.size() - 1);
  };
  std::vector<Exchange> exchanges;
  for (const RangeRead& each : reads) {
    exchanges.push_back(
        {{"GET", url_of(each.key), {"Range: bytes=" + range_of(each)}, {}, each.into.size()}});
  }
  send_all(exchanges, {404, 416});
  for (size_t i = 0; i < reads.size(); ++i) {
    const RangeRead& wanted = reads[i];
    const Response& response = exchanges[i].response;
    if (response.status == 404)
      throw Error(Code::kDamaged, "\"{}\" is missing", name_of(wanted.key));
    const bool is_that_range = response.status == 206
                                   ? response.range.starts_with("bytes " + range_of(wanted) + '/')
                                   : response.status == 200 && wanted.offset == 0;
    if (!is_that_range || response.body.size() != wanted.into.size()) {
      throw Error(Code::kDamaged, "\"{}\" is damaged: it ends before byte {}", name_of(wanted.key),
                  wanted.offset + wanted.into.size());
    }
    response.body.copy(wanted.into.data(), wanted.into.size());
  }
}

std::optional<Tagged> S3Bucket::get(const std::string& key) {
  Response response = send({"GET", url_of(key)}, {404});
  if (!response.is_success()) return std::nullopt;
  return Tagged{std::move(response.body), tag_in(response)};
}

std::optional<std::string> S3Bucket::tag_of(const std::string& key) {
  const Response response = send({"HEAD", url_of(key)}, {400, 403, 404});
  // The answer to HEAD has no body to give the reason in.
  if (response.status == 400 || response.status == 403)
    send({"GET", url_of(key), {"Range: bytes=0-0"}}, {404});
  return response.is_success() ? std::optional(tag_in(response)) : std::nullopt;
}

void S3Bucket::put(const std::string& key, uint64_t size, Source source) {
  if (size <= kPartBytes) {
    if (!send({"PUT", url_of(key), {}, source(size)}).tag.empty()) return;
    fail({Code::kTimedOut, "{} has not confirmed the upload of \"{}\"", url(), key});
  }
  const std::string upload = xml_field(send({"POST", url_of(key, {{"uploads", ""}})}),
                                       "InitiateMultipartUploadResult/UploadId");
  if (upload.empty()) fail({Code::kRefused, "{} does not support multipart uploads", url()});
  try {
    put_parts(key, upload, size, source);
  } catch (const Error&) {
    // Once only: if the bucket is down, its lifecycle rule has to see to the parts.
    http_.perform({"DELETE", url_of(key, {{"uploadId", upload}})}, timeout_ / 2, signer());
    throw;
  }
}

void S3Bucket::put_parts(const std::string& key, const std::string& upload, uint64_t size,
                         Source source) {
  pugi::xml_document parts;
  pugi::xml_node all = parts.append_child("CompleteMultipartUpload");
  for (uint64_t offset = 0; offset < size; offset += kPartBytes) {
    const std::string number = std::to_string(offset / kPartBytes + 1);
    const Response response = send({"PUT",
                                    url_of(key, {{"partNumber", number}, {"uploadId", upload}}),
                                    {},
                                    source(std::min(kPartBytes, size - offset))});
    pugi::xml_node part = all.append_child("Part");
    part.append_child("PartNumber").text() = number.c_str();
    part.append_child("ETag").text() = response.tag.c_str();
  }
  std::ostringstream text;
  parts.save(text);
  const Response response =
      send({"POST", url_of(key, {{"uploadId", upload}}), {}, text.view(), 0, true}, {404});
  if (!xml_field(response, "CompleteMultipartUploadResult/ETag").empty()) return;
  // The answer may have been cut short after its status, or an earlier try may have completed the
  // upload. So see whether the object is there.
  const std::string last_byte = fmt::format("{0}-{0}", size - 1);
  if (send({"GET", url_of(key), {"Range: bytes=" + last_byte}}, {404, 416}).range !=
      fmt::format("bytes {}/{}", last_byte, size))
    fail({Code::kTimedOut, "{} has not completed the upload of \"{}\"", url(), key});
}

std::string S3Bucket::condition_for(const std::string& tag) const {
  if (tag.starts_with(kGenerationTag))
    return "x-goog-if-generation-match: " + tag.substr(kGenerationTag.size());
  if (tag.empty()) return has_generations_ ? "x-goog-if-generation-match: 0" : "If-None-Match: *";
  return "If-Match: " + (takes_bare_tags_ ? absl::StrReplaceAll(tag, {{"\"", ""}}) : tag);
}

std::optional<std::string> S3Bucket::put_if(const std::string& key, std::string_view bytes,
                                            const std::string& tag) {
  const Response response = send({"PUT", url_of(key), {condition_for(tag)}, bytes}, {404, 412});
  if (!response.is_success()) return std::nullopt;
  if (response.tag.empty())
    fail({Code::kRefused, "{} gives no ETag, which conditional writes need", url()});
  return tag_in(response);
}

std::vector<std::string> S3Bucket::list(const std::string& folder) {
  return list_pages(folder, false);
}

std::vector<std::string> S3Bucket::list_folders() {
  std::vector<std::string> names = list_pages("", true);
  for (std::string& name : names) name.pop_back();
  return names;
}

std::vector<std::string> S3Bucket::list_pages(const std::string& folder, bool lists_folders) {
  std::vector<std::string> keys;
  Query query{{"list-type", "2"}, {"prefix", prefix_ + folder}};
  if (lists_folders) query["delimiter"] = "/";
  for (;;) {
    const Response response = send({"GET", base_url_ + '/' + query_text(query)});
    pugi::xml_document document;
    const bool is_whole = document.load_buffer(response.body.data(), response.body.size());
    const pugi::xml_node page = document.child("ListBucketResult");
    const std::string next = page.child_value("NextContinuationToken");
    if (!is_whole || page.empty() || (next.empty() && page.child("IsTruncated").text().as_bool()))
      fail({Code::kRefused, "{} does not list its objects as S3 does", url()});
    for (const pugi::xml_node& object :
         page.children(lists_folders ? "CommonPrefixes" : "Contents")) {
      const std::string key = object.child_value(lists_folders ? "Prefix" : "Key");
      if (key.starts_with(prefix_ + folder)) keys.push_back(key.substr(prefix_.size()));
    }
    if (next.empty()) return keys;
    query["continuation-token"] = next;
  }
}

void S3Bucket::remove(std::span<const std::string> keys) {
  std::vector<Exchange> exchanges;
  for (const std::string& key : keys) exchanges.push_back({{"DELETE", url_of(key)}});
  send_all(exchanges, {404});
}

}  // namespace varve::remote
