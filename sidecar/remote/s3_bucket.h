#pragma once

#include <initializer_list>
#include <map>

#include "common/error.h"
#include "sidecar/remote/bucket.h"
#include "sidecar/remote/credentials.h"

namespace varve::remote {

// s3://BUCKET/PREFIX.
class S3Bucket final : public Bucket {
 public:
  explicit S3Bucket(const BucketOptions& options);

  void read(std::span<const RangeRead> reads) override;
  std::optional<Tagged> get(const std::string& key) override;
  std::optional<std::string> tag_of(const std::string& key) override;
  void put(const std::string& key, uint64_t size, Source source) override;
  std::optional<std::string> put_if(const std::string& key, std::string_view bytes,
                                    const std::string& tag) override;
  std::vector<std::string> list(const std::string& folder) override;
  std::vector<std::string> list_folders() override;
  void remove(std::span<const std::string> keys) override;

 private:
  // Ceph and DigitalOcean Spaces match no ETag that is in its quotes.
  void vary_conditions() override { takes_bare_tags_ = !takes_bare_tags_; }
  std::string condition_for(const std::string& tag) const;
  Http::Signer signer();
  std::vector<std::string> list_pages(const std::string& folder, bool lists_folders);
  using Query = std::map<std::string, std::string>;
  using Statuses = std::initializer_list<long>;

  std::string url_of(const std::string& key, const Query& query = {}) const;
  // Tries until each has succeeded or has one of the `tolerated` statuses, or else throws.
  void send_all(std::span<Exchange> exchanges, Statuses tolerated);
  Response send(Request request, Statuses tolerated = {});
  [[noreturn]] void fail(Error error);
  Error refusal(const Response& response) const;
  void put_parts(const std::string& key, const std::string& upload, uint64_t size, Source source);

  std::string base_url_;  // Of the bucket, with no slash at its end.
  std::string prefix_;    // Empty, or with one.
  std::string region_;
  std::chrono::milliseconds timeout_;
  Http http_;
  CredentialCache credentials_;
  std::atomic<bool> has_generations_ = false;
  std::atomic<bool> takes_bare_tags_ = false;
};

}  // namespace varve::remote
