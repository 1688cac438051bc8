// The only door to object storage.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace varve::remote {

struct RangeRead {
  std::string key;
  uint64_t offset = 0;
  std::span<char> into;
};

// A tag changes whenever the object's bytes do.
struct Tagged {
  std::string bytes;
  std::string tag;
};

// Thread-safe. A call that gets no answer in time throws kTimedOut, and a write may then yet
// happen.
class Bucket {
 public:
  // Gives the object's next bytes.
  using Source = absl::FunctionRef<std::string(uint64_t size)>;

  explicit Bucket(std::string url) : url_(std::move(url)) {}
  virtual ~Bucket() = default;

  // All at once. Throws kDamaged if an object is missing or too short.
  virtual void read(std::span<const RangeRead> reads) = 0;
  virtual std::optional<Tagged> get(const std::string& key) = 0;
  virtual std::optional<std::string> tag_of(const std::string& key) {
    const auto found = get(key);
    return found ? std::optional(found->tag) : std::nullopt;
  }
  virtual void put(const std::string& key, uint64_t size, Source source) = 0;
  // Writes only if the object has this tag, or with an empty one, if there is no such object.
  // Returns the new tag. If not, it may still be this call's own first try that has changed the
  // object.
  virtual std::optional<std::string> put_if(const std::string& key, std::string_view bytes,
                                            const std::string& tag) = 0;
  // The keys in a folder, whose name ends in a slash.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  // The names of the folders at the top.
  virtual std::vector<std::string> list_folders() = 0;
  virtual void remove(std::span<const std::string> keys) = 0;

  // Throws unless we may write here, and conditions are honoured. Passing once is enough.
  void check();
  // Makes calls end soon.
  void stop() { is_stopping_ = true; }

  const std::string& url() const { return url_; }
  // For errors.
  std::string name_of(const std::string& key) const { return url_ + '/' + key; }
  // Why the last call failed; empty if it did not.
  std::string problem() const;

 protected:
  void set_problem(std::string problem);
  const std::atomic<bool>& is_stopping() const { return is_stopping_; }

 private:
  // For a store that may want them written in another way. Twice leads back to the first.
  virtual void vary_conditions() {}
  bool honours_conditions();

  std::string url_;
  std::mutex check_mutex_;
  std::atomic<bool> is_checked_ = false;
  std::atomic<bool> is_stopping_ = false;
  mutable std::mutex mutex_;
  std::string problem_;
};

struct BucketOptions {
  std::string url;
  std::string endpoint;
  std::string region;
  // How long a call keeps trying.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
};

void check_bucket_url(const std::string& url);
// Does not call it yet.
std::unique_ptr<Bucket> open_bucket(const BucketOptions& options);

}  // namespace varve::remote
