// The folder of a tenant that is being made or loaded.
#pragma once

#include <memory>
#include <string>

#include "sidecar/tenant/registry.h"

namespace varve::tenant {

// It leaves nothing on the local disk unless it is adopted.
class Staging {
 public:
  // With a bucket, this takes the name there.
  Staging(Registry& registry, std::string name);
  // Fills the folder from the bucket.
  Staging(Registry& registry, std::string name, const remote::LoadOptions& options);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  const io::Path& path() const { return path_; }
  io::Disk& disk() const { return mirror_ ? mirror_->disk() : registry_.disk(); }
  void adopt();
  bool is_adopted() const { return is_adopted_; }

 private:
  enum class Origin { kNew, kBucket };

  Staging(Registry& registry, std::string name, Origin origin);
  void give_name_back();

  Registry& registry_;
  std::string name_;
  Origin origin_;
  std::shared_ptr<void> reservation_;
  io::Path path_;
  std::shared_ptr<remote::Mirror> mirror_;
  bool is_adopted_ = false;
};

}  // namespace varve::tenant
