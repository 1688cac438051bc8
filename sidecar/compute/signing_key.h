#pragma once

#include <mutex>

#include "sidecar/metadata/files.h"

namespace varve::compute {

// The sidecar's own secret. URLs' passwords and its servers' tokens are derived from it, so that
// they outlast a restart and none is stored. It is made when it is first needed.
class SigningKey {
 public:
  SigningKey(io::Disk& disk, io::Path home) : disk_(disk), home_(std::move(home)) {}

  // 32 hexadecimal digits. The first part says what they are for.
  std::string sign(std::initializer_list<std::string_view> parts) const;
  // The same, but alike on every member of a group.
  std::string sign_for(const std::string& tenant,
                       std::initializer_list<std::string_view> parts) const;
  const std::string& secret() const;

 private:
  io::Disk& disk_;
  io::Path home_;
  mutable std::mutex mutex_;
  mutable std::string secret_;
};

}  // namespace varve::compute
