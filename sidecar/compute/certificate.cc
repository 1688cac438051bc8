#include "sidecar/compute/certificate.h"

#include <openssl/pem.h>
#include <openssl/x509.h>

#include "common/error.h"
#include "common/posix.h"
#include "sidecar/io/digest.h"

namespace varve::compute {

void make_certificate_if_missing(const fs::path& file) {
  if (fs::exists(file)) return;
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(BIO_new(BIO_s_mem()), BIO_free);
  ensure(key && certificate && text, "OpenSSL makes a key");

  X509* const made = certificate.get();
  X509_NAME* const name = X509_get_subject_name(made);
  X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, io::octets("varve"), -1, -1, 0);
  X509_set_issuer_name(made, name);
  ASN1_INTEGER_set(X509_get_serialNumber(made), 1);
  X509_time_adj_ex(X509_getm_notBefore(made), -1, 0, nullptr);
  X509_time_adj_ex(X509_getm_notAfter(made), 20 * 365, 0, nullptr);
  X509_set_pubkey(made, key.get());
  ensure(
      X509_sign(made, key.get(), EVP_sha256()) > 0 && PEM_write_bio_X509(text.get(), made) == 1 &&
          PEM_write_bio_PrivateKey(text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) ==
              1,
      "OpenSSL signs a certificate");
  char* bytes = nullptr;
  const size_t size = BIO_get_mem_data(text.get(), &bytes);
  replace_file_durably(file, {bytes, size});
}

}  // namespace varve::compute
