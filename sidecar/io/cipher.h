#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

struct evp_cipher_ctx_st;

namespace varve::io {

// OpenSSL's AES-256-GCM. A key must never seal two different messages under one number.
class Cipher {
 public:
  static constexpr size_t kKeyBytes = 32;
  static constexpr size_t kTagBytes = 16;

  explicit Cipher(std::string_view key);

  // Writes the ciphertext and then its tag.
  void seal(uint64_t number, std::string_view plain, char* into);
  // Says whether it is what seal() wrote. If not, what this has written means nothing.
  bool open(uint64_t number, std::string_view sealed, char* into);

 private:
  bool transform(bool seals, uint64_t number, std::string_view from, char* into);

  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

}  // namespace varve::io
