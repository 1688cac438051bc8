// The keys that roots are encrypted with. Every other object has a key of its own, which lies in
// its tenant's root, so to change these is only to write each root again.
#pragma once

#include <filesystem>

#include "sidecar/remote/bucket.h"

namespace varve::remote {

class Keyring {
 public:
  // With no keys, nothing is encrypted.
  Keyring() = default;
  // The second may be empty.
  Keyring(std::string key, std::string previous_key)
      : key_(std::move(key)), previous_key_(std::move(previous_key)) {}
  // Either may be empty.
  static Keyring read(const std::filesystem::path& file,
                      const std::filesystem::path& previous_file);

  bool encrypts() const { return !key_.empty(); }
  // An id says nothing of its key. It is empty for none.
  std::string id() const;
  // Throws unless what has that id can be read. `what` is for the error.
  void require(const std::string& id, const std::string& what) const;

  // Throws if the bucket is marked with another key.
  void check(Bucket& bucket) const;
  // The same, and then marks it with ours, so that a sidecar which lacks that uploads nothing.
  // Roots that nobody owns are moved from the previous key to ours.
  void mark(Bucket& bucket) const;

  std::string seal(std::string_view root) const;
  struct Opened {
    std::string root;
    std::string key_id;
  };
  // What is not encrypted comes back as it is. `name` is for errors.
  Opened open(const std::string& object, const std::string& name) const;

 private:
  void reseal(Bucket& bucket, const std::string& key) const;

  std::string key_;
  std::string previous_key_;
};

}  // namespace varve::remote
