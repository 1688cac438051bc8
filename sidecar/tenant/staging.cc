#include "sidecar/tenant/staging.h"

#include "sidecar/io/logging.h"

namespace varve::tenant {

// The others delegate to this one, so that the destructor runs if they throw.
Staging::Staging(Registry& registry, std::string name, Origin origin)
    : registry_(registry),
      name_(std::move(name)),
      origin_(origin),
      reservation_(registry.reserve(name_)),
      path_(registry.staging_path()) {
  registry_.disk().make_directory_durably(path_);
}

Staging::Staging(Registry& registry, std::string name)
    : Staging(registry, std::move(name), Origin::kNew) {
  if (remote::Tier* tier = registry_.tier())
    mirror_ = remote::Mirror::create(*tier, name_, path_, role_of);
}

Staging::Staging(Registry& registry, std::string name, const remote::LoadOptions& options)
    : Staging(registry, std::move(name), Origin::kBucket) {
  mirror_ = remote::Mirror::load(registry_.require_tier(), name_, path_, role_of, options);
}

// NOLINTNEXTLINE(bugprone-exception-escape): it finds only what misuse of the log would throw.
Staging::~Staging() {
  if (is_adopted_) return;
  if (mirror_) give_name_back();
  try {
    registry_.disk().remove(path_);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
}

void Staging::give_name_back() {
  try {
    if (origin_ == Origin::kNew) return mirror_->remove_from_bucket();
    mirror_->unload(remote::Mirror::no_heads);
  } catch (const std::exception& error) {
    mirror_->close();
    log::warn("the bucket still has tenant {} as ours: {}", name_, error.what());
  }
}

void Staging::adopt() {
  registry_.adopt(path_, name_, mirror_);
  is_adopted_ = true;
  registry_.disk().sync_directory(path_.parent_path());
  registry_.enrol(name_);
}

}  // namespace varve::tenant
