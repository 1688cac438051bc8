#include "sidecar/tenant/draft.h"

#include "sidecar/io/logging.h"

namespace varve::tenant {

// The others delegate to this one, so that the destructor runs if they throw.
Draft::Draft(Registry& registry, std::string name, Origin origin)
    : registry_(registry),
      name_(std::move(name)),
      origin_(origin),
      reservation_(registry.reserve(name_)),
      path_(registry.draft_path()) {
  registry_.disk().make_directory_durably(path_);
}

Draft::Draft(Registry& registry, std::string name)
    : Draft(registry, std::move(name), Origin::kNew) {
  if (remote::Tier* tier = registry_.tier())
    mirror_ = remote::Mirror::create(*tier, name_, path_, role_of);
}

Draft::Draft(Registry& registry, std::string name, bool take_over)
    : Draft(registry, std::move(name), Origin::kBucket) {
  mirror_ = remote::Mirror::load(registry_.require_tier(), name_, path_, role_of, take_over);
}

Draft::~Draft() {
  if (is_adopted_) return;
  if (mirror_) give_name_back();
  try {
    registry_.disk().remove(path_);
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
  }
}

void Draft::give_name_back() {
  try {
    if (origin_ == Origin::kNew) return mirror_->remove_from_bucket();
    mirror_->unload([] { return remote::Mirror::Heads(); });
  } catch (const std::exception& error) {
    mirror_->close();
    log::warn("the bucket still has tenant {} as ours: {}", name_, error.what());
  }
}

void Draft::adopt() {
  registry_.adopt(path_, name_, mirror_);
  is_adopted_ = true;
  registry_.disk().sync_directory(path_.parent_path());
}

}  // namespace varve::tenant
