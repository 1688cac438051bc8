#include "sidecar/remote/keyring.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include "common/bytes.h"
#include "common/checksum.h"
#include "common/posix.h"
#include "sidecar/io/cipher.h"
#include "sidecar/io/container.h"
#include "sidecar/io/digest.h"
#include "sidecar/remote/lease.h"

namespace varve::remote {
namespace {

constexpr io::Format kSealedFormat{"VARVEENC", 1, "encrypted root"};
constexpr const char* kMarkKey = ".encrypted";
constexpr size_t kIdBytes = 16;
constexpr size_t kSaltBytes = 32;

std::string id_of(const std::string& key) {
  if (key.empty()) return "";
  return absl::BytesToHexString(io::hmac_sha256(key, "varve key id")).substr(0, kIdBytes);
}

// HKDF's extract step. Roots are written too often for random nonces under one key.
io::Cipher cipher_for(const std::string& key, std::string_view salt) {
  return io::Cipher(io::hmac_sha256(salt, key));
}

std::string read_key(const fs::path& file, const char* setting) {
  if (file.empty()) return "";
  std::error_code missing;
  if (!fs::is_regular_file(file, missing))
    throw Error(Code::kInvalid, "{}: there is no file \"{}\"", setting, file.native());
  std::string digits = read_file(file, 4096).value_or("");
  if (digits.starts_with("\xEF\xBB\xBF")) digits.erase(0, 3);
  absl::StripAsciiWhitespace(&digits);
  if (digits.size() == 2 * io::Cipher::kKeyBytes &&
      std::ranges::all_of(digits, absl::ascii_isxdigit))
    return io::from_hex(digits);
  throw Error(Code::kInvalid, "{}: \"{}\" does not hold 64 hexadecimal digits", setting,
              file.native())
      .with_hint("Make one with \"openssl rand -hex 32\".");
}

}  // namespace

Keyring Keyring::read(const fs::path& file, const fs::path& previous_file) {
  return {read_key(file, "remote.key_file"), read_key(previous_file, "remote.previous_key_file")};
}

std::string Keyring::id() const { return id_of(key_); }

void Keyring::require(const std::string& id, const std::string& what) const {
  if (id.empty() || id == id_of(key_) || id == id_of(previous_key_)) return;
  if (!encrypts()) {
    throw Error(Code::kRefused, "{} is encrypted, and this sidecar has no key", what)
        .with_hint("Set remote.key_file.");
  }
  throw Error(Code::kRefused, "{} is encrypted with another key than that of remote.key_file", what)
      .with_hint(
          "Give it the right key. To change keys, name the old in remote.previous_key_file.");
}

void Keyring::check(Bucket& bucket) const {
  if (const auto found = bucket.get(kMarkKey)) require(found->bytes, "the bucket " + bucket.url());
}

void Keyring::mark(Bucket& bucket) const {
  for (int tries = 0; tries < 3; ++tries) {
    const Tagged found = bucket.get(kMarkKey).value_or(Tagged());
    require(found.bytes, "the bucket " + bucket.url());
    if (found.bytes == id()) return;
    bucket.check();
    // First, so that the mark says that this has been done.
    for (const std::string& tenant : bucket.list_folders()) reseal(bucket, tenant + "/root");
    if (bucket.put_if(kMarkKey, id(), found.tag)) return;
  }
  throw Error(Code::kRefused, "\"{}\" keeps changing", bucket.name_of(kMarkKey));
}

// An owner does this for its own root. Opening it also proves the key, where the mark has been
// lost.
void Keyring::reseal(Bucket& bucket, const std::string& key) const {
  try {
    while (const auto found = bucket.get(key)) {
      const Opened opened = open(found->bytes, bucket.name_of(key));
      if (opened.key_id.empty() || opened.key_id == id()) return;
      if (decode_root(opened.root, bucket.name_of(key)).state() == Root::OWNED) return;
      if (bucket.put_if(key, seal(opened.root), found->tag)) return;
    }
  } catch (const Error& error) {
    // That tenant's load will say so.
    if (error.code() != Code::kDamaged) throw;
  }
}

std::string Keyring::seal(std::string_view root) const {
  if (!encrypts()) return std::string(root);
  const std::string salt = io::random_bytes(kSaltBytes);
  std::string rest = id() + salt + std::string(root.size() + io::Cipher::kTagBytes, '\0');
  cipher_for(key_, salt).seal(0, root, &rest[kIdBytes + kSaltBytes]);
  std::string object(bytes_of(kSealedFormat.preamble()));
  append(object, crc32c(rest));
  return object + rest;
}

Keyring::Opened Keyring::open(const std::string& object, const std::string& name) const {
  if (!object.starts_with(kSealedFormat.magic)) return {object};
  kSealedFormat.check(name, object);
  ByteReader reader(std::string_view(object).substr(sizeof(io::Preamble)), name);
  // So that damage is not taken for another key.
  if (const auto crc = reader.read<uint32_t>(); crc != crc32c(reader.rest()))
    io::throw_damaged(name, "it fails its checksum");
  Opened opened{.key_id = std::string(reader.take(kIdBytes))};
  require(opened.key_id, '"' + name + '"');
  io::Cipher cipher =
      cipher_for(opened.key_id == id() ? key_ : previous_key_, reader.take(kSaltBytes));
  opened.root.resize(reader.rest().size());
  if (!cipher.open(0, reader.rest(), opened.root.data()))
    io::throw_damaged(name, "it fails its authentication");
  opened.root.resize(opened.root.size() - io::Cipher::kTagBytes);
  return opened;
}

}  // namespace varve::remote
