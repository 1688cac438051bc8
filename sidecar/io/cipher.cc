#include "sidecar/io/cipher.h"

#include <openssl/evp.h>

#include <array>
#include <cstring>

#include "sidecar/io/digest.h"

namespace varve::io {

Cipher::Cipher(std::string_view key) : context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {
  static const EVP_CIPHER* const aes = EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr);
  ensure(key.size() == kKeyBytes && context_ &&
             EVP_CipherInit_ex2(context_.get(), aes, octets(key), nullptr, 1, nullptr) == 1,
         "OpenSSL takes the key");
}

bool Cipher::transform(bool seals, uint64_t number, std::string_view from, char* into) {
  std::array<unsigned char, 12> nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  int size = 0;
  return EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce.data(), seals ? 1 : 0,
                            nullptr) == 1 &&
         EVP_CipherUpdate(context_.get(), reinterpret_cast<unsigned char*>(into), &size,
                          octets(from), static_cast<int>(from.size())) == 1;
}

void Cipher::seal(uint64_t number, std::string_view plain, char* into) {
  int size = 0;
  ensure(transform(true, number, plain, into) &&
             EVP_CipherFinal_ex(context_.get(), nullptr, &size) == 1 &&
             EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes,
                                 into + plain.size()) == 1,
         "OpenSSL encrypts");
}

bool Cipher::open(uint64_t number, std::string_view sealed, char* into) {
  if (sealed.size() < kTagBytes) return false;
  std::string tag(sealed.substr(sealed.size() - kTagBytes));
  int size = 0;
  return transform(false, number, sealed.substr(0, sealed.size() - kTagBytes), into) &&
         EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag.data()) == 1 &&
         EVP_CipherFinal_ex(context_.get(), nullptr, &size) == 1;
}

}  // namespace varve::io
