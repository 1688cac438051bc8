#pragma once

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

#include <string>
#include <string_view>

#include "common/error.h"

namespace varve::io {

// As OpenSSL takes bytes.
inline const unsigned char* octets(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}
inline unsigned char* writable_octets(std::string& bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

inline std::string sha256(std::string_view message) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(octets(message), message.size(), writable_octets(digest));
  return digest;
}

inline std::string hmac_sha256(std::string_view key, std::string_view message) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), octets(message), message.size(),
       writable_octets(digest), nullptr);
  return digest;
}

inline std::string random_bytes(size_t size) {
  std::string bytes(size, '\0');
  ensure(RAND_bytes(writable_octets(bytes), static_cast<int>(size)) == 1, "there are random bits");
  return bytes;
}

// Its time does not show where they differ.
inline bool secrets_match(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

// They must be pairs of hexadecimal digits.
inline std::string from_hex(const std::string& digits) {
  std::string bytes(digits.size() / 2, '\0');
  ensure(
      OPENSSL_hexstr2buf_ex(writable_octets(bytes), bytes.size(), nullptr, digits.c_str(), 0) == 1,
      "they are hexadecimal digits");
  return bytes;
}

}  // namespace varve::io
