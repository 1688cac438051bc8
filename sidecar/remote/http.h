// HTTP requests, by libcurl.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace varve::remote {

// Any may be empty.
struct TlsFiles {
  std::string ca;
  std::string certificate;
  std::string key;
};

struct Request {
  std::string method;
  std::string url;                   // Encoded.
  std::vector<std::string> headers;  // "Name: value".
  std::string_view body;
  uint64_t expected_bytes = 0;    // Of the response, if that is large.
  bool takes_long = false;        // The store may think for a minute.
  bool is_local = false;          // No proxy could reach its host.
  const TlsFiles* tls = nullptr;  // In place of those for a bucket.
};

struct Response {
  long status = 0;  // 0 if none came.
  std::string failure;
  std::string body;
  // From its headers.
  std::string tag;
  std::string range;
  std::string generation;

  bool is_success() const { return status / 100 == 2; }
};

struct Exchange {
  Request request;
  Response response;
};

// Thread-safe. Keeps its connections open.
class Http {
 public:
  // Gives more headers for a request that is about to be sent.
  using Signer = std::function<std::vector<std::string>(const Request&)>;

  explicit Http(const std::atomic<bool>& is_stopping);

  // Carries out several at a time. Each may take `timeout`, and more if it is large. Once one has
  // had no response, no more are begun.
  void perform(std::span<Exchange* const> exchanges, std::chrono::milliseconds timeout,
               const Signer& sign);
  Response perform(Request request, std::chrono::milliseconds timeout,
                   const Signer& sign = nullptr);

 private:
  struct Close {
    void operator()(void* multi) const;
  };
  using Multi = std::unique_ptr<void, Close>;

  Multi borrow();
  void give_back(Multi multi);

  const std::atomic<bool>& is_stopping_;
  std::mutex mutex_;
  std::vector<Multi> idle_;
};

std::string url_encoded(std::string_view text);
// Empty if the response has none.
std::string xml_field(const Response& response, const char* path);

}  // namespace varve::remote
