// etcd's keys and values, through its JSON gateway.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "sidecar/remote/http.h"

namespace varve::group {

// Thread-safe. Reads are linearizable. Whatever gets no answer throws kUnavailable, and a write may
// then still take effect.
class Etcd {
 public:
  struct Value {
    std::string bytes;
    int64_t revision = 0;  // Of its last change.
  };
  struct Listing {
    std::map<std::string, Value> values;
    // Differs whenever any key does.
    std::string version;
  };

  Etcd(std::vector<std::string> urls, remote::TlsFiles tls);

  // Reads "URL,URL". Throws unless each is of HTTP or HTTPS.
  static std::vector<std::string> parse_urls(std::string_view text);

  std::string version();
  // `prefix` ends in a slash.
  Listing list(const std::string& prefix);
  void put(const std::string& key, const std::string& bytes);
  void remove(const std::string& key);
  // Puts, or with null removes, if the key's revision is still that. 0 is for a missing key.
  bool compare_and_swap(const std::string& key, int64_t revision, const std::string* bytes);

  void stop() { is_stopping_ = true; }

 private:
  nlohmann::json call(const char* method, const nlohmann::json& request);

  std::vector<std::string> urls_;
  remote::TlsFiles tls_;
  std::atomic<size_t> current_ = 0;
  std::atomic<bool> is_stopping_ = false;
  remote::Http http_{is_stopping_};
};

}  // namespace varve::group
