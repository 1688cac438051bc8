#include "sidecar/remote/objects.h"

#include <charconv>

#include "common/error.h"
#include "common/posix.h"

namespace varve::remote {

Objects::Hold Objects::hold(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (Hold known = held_[key].lock()) return known;
  const auto let_go = [self = shared_from_this()](const std::string* gone) {
    const std::unique_ptr<const std::string> owned(gone);
    const std::lock_guard ending(self->mutex_);
    self->garbage_.insert(*gone);
    self->held_.erase(*gone);
  };
  Hold made(new std::string(key), let_go);
  held_[key] = made;
  return made;
}

Objects::Hold Objects::hold_new(const std::string& file_name) {
  const uint64_t ours = generation_;
  if (ours == 0) throw Error(Code::kUnavailable, "the tenant is not this sidecar's to upload");
  return hold(fmt::format("{}{:08}-{:.16}-{}", folder_, ours, random_id(), file_name));
}

bool Objects::may_delete(const std::string& key) const {
  uint64_t generation = 0;
  if (key.starts_with(folder_))
    std::from_chars(&key[folder_.size()], key.data() + key.size(), generation);
  return generation != 0 && generation <= generation_;
}

void Objects::note_orphans(const std::vector<std::string>& keys) {
  const std::lock_guard lock(mutex_);
  for (const std::string& key : keys) {
    if (!held_.contains(key) && may_delete(key)) garbage_.insert(key);
  }
}

bool Objects::has_garbage() const {
  const std::lock_guard lock(mutex_);
  return !garbage_.empty();
}

std::vector<std::string> Objects::take_garbage(size_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> keys;
  while (!garbage_.empty() && keys.size() < most) {
    std::string key = std::move(garbage_.extract(garbage_.begin()).value());
    if (may_delete(key)) keys.push_back(std::move(key));
  }
  return keys;
}

}  // namespace varve::remote
