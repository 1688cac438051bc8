#include "sidecar/remote/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <map>
#include <pugixml.hpp>
#include <utility>

#include "common/error.h"
#include "common/posix.h"

namespace varve::remote {
namespace {

constexpr size_t kMaxTransfers = 16;
constexpr size_t kMaxIdleMultis = 32;
// A transfer that is slower than this counts as stuck.
constexpr uint64_t kLeastBytesPerMs = 256;
constexpr uint64_t kMaxResponseBytes = 256 << 20;
constexpr int kStopCheckMs = 100;
constexpr std::chrono::milliseconds kLongThought = std::chrono::minutes(1);

size_t on_body(char* data, size_t, size_t size, void* response) {
  std::string& body = static_cast<Response*>(response)->body;
  if (body.size() + size > kMaxResponseBytes) return 0;
  body.append(data, size);
  return size;
}

// One exchange, for as long as it is under way.
class Transfer {
 public:
  Transfer(CURLM* multi, Exchange& exchange, const Http::Signer& sign,
           std::chrono::milliseconds timeout)
      : multi_(multi), response_(exchange.response) {
    if (!easy_) throw std::bad_alloc();
    const Request& request = exchange.request;
    response_.body.reserve(request.expected_bytes);
    for (const std::string& header : request.headers) add_header(header);
    for (const std::string& header : sign ? sign(request) : std::vector<std::string>())
      add_header(header);
    if (request.method == "PUT" || request.method == "POST") {
      const auto is_type = [](const std::string& each) { return each.starts_with("Content-Type"); };
      if (std::ranges::none_of(request.headers, is_type))
        add_header("Content-Type: application/octet-stream");
      set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
      set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    }
    if (request.method == "HEAD") set(CURLOPT_NOBODY, 1L);
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    set(CURLOPT_HTTPHEADER, headers_.get());
    set(CURLOPT_PATH_AS_IS, 1L);
    if (request.is_local) set(CURLOPT_NOPROXY, "*");
    set(CURLOPT_USERAGENT, "varve/" VARVE_VERSION);
    const TlsFiles tls = request.tls ? *request.tls : TlsFiles{environment("AWS_CA_BUNDLE")};
    if (!tls.ca.empty()) set(CURLOPT_CAINFO, tls.ca.c_str());
    if (!tls.certificate.empty()) set(CURLOPT_SSLCERT, tls.certificate.c_str());
    if (!tls.key.empty()) set(CURLOPT_SSLKEY, tls.key.c_str());
    if (request.takes_long) timeout = std::max(timeout, kLongThought);
    longest_pause_ = timeout;
    set(CURLOPT_NOPROGRESS, 0L);
    set(CURLOPT_XFERINFOFUNCTION, on_progress);
    set(CURLOPT_XFERINFODATA, this);
    const uint64_t extra_ms = (request.body.size() + request.expected_bytes) / kLeastBytesPerMs;
    set(CURLOPT_TIMEOUT_MS, static_cast<long>(timeout.count() + extra_ms));
    set(CURLOPT_CONNECTTIMEOUT_MS, static_cast<long>(timeout.count()));
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, request.expected_bytes > (256 << 10) ? 256L << 10 : 16L << 10);
    set(CURLOPT_ERRORBUFFER, failure_.data());
    set(CURLOPT_WRITEFUNCTION, on_body);
    set(CURLOPT_WRITEDATA, &response_);
    curl_multi_add_handle(multi_, easy());
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() { curl_multi_remove_handle(multi_, easy()); }

  CURL* easy() const { return easy_.get(); }

  // Says whether a response has come.
  bool finish(CURLcode result) {
    if (result != CURLE_OK) {
      response_.failure = failure_[0] != '\0' ? failure_.data() : curl_easy_strerror(result);
      if (result == CURLE_ABORTED_BY_CALLBACK) response_.failure = "the transfer has stalled";
      return false;
    }
    curl_easy_getinfo(easy(), CURLINFO_RESPONSE_CODE, &response_.status);
    response_.tag = header("ETag");
    response_.range = header("Content-Range");
    response_.generation = header("x-goog-generation");
    return true;
  }

 private:
  // A large transfer has longer, but only for as long as it moves.
  static int on_progress(void* transfer, curl_off_t, curl_off_t received, curl_off_t,
                         curl_off_t sent) {
    Transfer& self = *static_cast<Transfer*>(transfer);
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(self.moved_bytes_, received + sent) != received + sent) self.moved_at_ = now;
    return now > self.moved_at_ + self.longest_pause_ ? 1 : 0;
  }

  template <typename Value>
  void set(CURLoption option, Value value) {
    ensure(curl_easy_setopt(easy(), option, value) == CURLE_OK, "libcurl knows our options");
  }

  void add_header(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
    if (!headers_) throw std::bad_alloc();
  }

  std::string header(const char* name) const {
    curl_header* found = nullptr;
    return curl_easy_header(easy(), name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value
                                                                                    : "";
  }

  CURLM* multi_;
  Response& response_;
  std::chrono::milliseconds longest_pause_{};
  curl_off_t moved_bytes_ = 0;
  std::chrono::steady_clock::time_point moved_at_ = std::chrono::steady_clock::now();
  std::array<char, CURL_ERROR_SIZE> failure_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

void Http::Close::operator()(void* multi) const { curl_multi_cleanup(multi); }

Http::Http(const std::atomic<bool>& is_stopping) : is_stopping_(is_stopping) {
  ensure(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK, "libcurl starts");
}

Http::Multi Http::borrow() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) {
    Multi multi(curl_multi_init());
    if (!multi) throw std::bad_alloc();
    curl_multi_setopt(multi.get(), CURLMOPT_MAXCONNECTS, long{kMaxTransfers});
    return multi;
  }
  Multi multi = std::move(idle_.back());
  idle_.pop_back();
  return multi;
}

void Http::give_back(Multi multi) {
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMaxIdleMultis) idle_.push_back(std::move(multi));
}

void Http::perform(std::span<Exchange* const> exchanges, std::chrono::milliseconds timeout,
                   const Signer& sign) {
  for (Exchange* each : exchanges) each->response = {};
  Multi multi = borrow();
  std::map<CURL*, std::unique_ptr<Transfer>> running;
  while (!exchanges.empty() || !running.empty()) {
    if (is_stopping_) throw Error(Code::kUnavailable, "the sidecar is stopping");
    for (; !exchanges.empty() && running.size() < kMaxTransfers; exchanges = exchanges.subspan(1)) {
      auto transfer = std::make_unique<Transfer>(multi.get(), *exchanges[0], sign, timeout);
      CURL* const easy = transfer->easy();
      running[easy] = std::move(transfer);
    }
    int count = 0;
    ensure(curl_multi_perform(multi.get(), &count) == CURLM_OK, "libcurl runs");
    const size_t before = running.size();
    while (const CURLMsg* done = curl_multi_info_read(multi.get(), &count)) {
      CURL* const easy = done->easy_handle;
      if (!running.at(easy)->finish(done->data.result)) exchanges = {};
      running.erase(easy);
    }
    if (running.size() == before) curl_multi_poll(multi.get(), nullptr, 0, kStopCheckMs, nullptr);
  }
  give_back(std::move(multi));
}

Response Http::perform(Request request, std::chrono::milliseconds timeout, const Signer& sign) {
  Exchange exchange{std::move(request)};
  Exchange* const one = &exchange;
  perform({&one, 1}, timeout, sign);
  return std::move(exchange.response);
}

std::string xml_field(const Response& response, const char* path) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  return document.first_element_by_path(path).child_value();
}

std::string url_encoded(std::string_view text) {
  const std::string terminated(text);
  const std::unique_ptr<char, void (*)(void*)> encoded(
      curl_easy_escape(nullptr, terminated.c_str(), static_cast<int>(text.size())), curl_free);
  return encoded ? encoded.get() : throw std::bad_alloc();
}

}  // namespace varve::remote
