#include "sidecar/compute/signing_key.h"

#include <absl/strings/escaping.h>

#include "common/posix.h"
#include "sidecar/io/digest.h"
#include "sidecar/io/reserve.h"

namespace varve::compute {
namespace {

std::string sign_with(const std::string& secret, std::initializer_list<std::string_view> parts) {
  std::string message;
  for (const std::string_view part : parts) message += fmt::format("{}:{}", part.size(), part);
  return absl::BytesToHexString(io::hmac_sha256(secret, message).substr(0, 16));
}

}  // namespace

const std::string& SigningKey::secret() const {
  const std::lock_guard lock(mutex_);
  if (!secret_.empty()) return secret_;
  if (!disk_.has(home_ / kSigningKeyFile.name)) {
    const io::Reserve room;
    SigningKeyRecord made;
    made.set_secret(random_id() + random_id());
    kSigningKeyFile.write(disk_, home_, made);
  }
  return secret_ = kSigningKeyFile.read(disk_, home_).secret();
}

std::string SigningKey::sign(std::initializer_list<std::string_view> parts) const {
  return sign_with(secret(), parts);
}

std::string SigningKey::sign_for(const std::string& tenant,
                                 std::initializer_list<std::string_view> parts) const {
  const io::Path path = home_ / kKeysFolder / tenant;
  if (!fs::exists(path)) return sign(parts);
  return sign_with(
      io::read_document<SigningKeyRecord>(disk_, path, kSigningKeyFile.format).secret(), parts);
}

}  // namespace varve::compute
