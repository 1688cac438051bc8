#include "sidecar/remote/bucket.h"

#include "common/error.h"
#include "common/posix.h"
#include "sidecar/io/logging.h"
#include "sidecar/remote/directory_bucket.h"
#include "sidecar/remote/s3_bucket.h"

namespace varve::remote {

bool Bucket::honours_conditions() {
  const std::string key = ".probe-" + random_id();
  // Judged by what the object then holds, since the answer to a retried write proves nothing.
  const auto holds_after = [&](std::string_view bytes, const std::string& tag) {
    put_if(key, bytes, tag);
    return get(key).value_or(Tagged()).bytes;
  };
  // With no condition, since its answer shows which kind the store has.
  put(key, 5, [](uint64_t) { return std::string("first"); });
  const std::string tag = tag_of(key).value_or("");
  const bool guards = holds_after("again", "") == "first" &&
                      holds_after("second", tag) == "second" &&
                      holds_after("stale", tag) == "second";
  remove({&key, 1});
  const bool creates = guards && holds_after("anew", "") == "anew";
  remove({&key, 1});
  return creates;
}

void Bucket::check() {
  if (is_checked_) return;
  const std::lock_guard lock(check_mutex_);
  for (int ways = 2; !is_checked_ && ways > 0; --ways) {
    is_checked_ = honours_conditions();
    if (!is_checked_) vary_conditions();
  }
  if (is_checked_) return;
  throw Error(Code::kRefused, "{} does not honour conditional writes", url_)
      .with_hint("varve needs If-None-Match and If-Match on PUT, to settle who owns a tenant.");
}

std::string Bucket::problem() const {
  const std::lock_guard lock(mutex_);
  return problem_;
}

void Bucket::set_problem(std::string problem) {
  const std::lock_guard lock(mutex_);
  if (problem.empty() && !problem_.empty()) log::info("{} answers again", url_);
  problem_ = std::move(problem);
}

void check_bucket_url(const std::string& url) {
  const std::string trimmed = url.substr(0, url.find_last_not_of('/') + 1);
  if (trimmed.starts_with("s3://") || trimmed.starts_with("file:///")) return;
  throw Error(Code::kInvalid, "\"{}\" is not the URL of a bucket", url)
      .with_hint("remote.url is s3://BUCKET/PREFIX or file:///PATH.");
}

std::unique_ptr<Bucket> open_bucket(const BucketOptions& options) {
  check_bucket_url(options.url);
  BucketOptions tidied = options;
  while (tidied.url.ends_with('/')) tidied.url.pop_back();
  if (options.url.starts_with("s3://")) return std::make_unique<S3Bucket>(tidied);
  return std::make_unique<DirectoryBucket>(tidied.url);
}

}  // namespace varve::remote
