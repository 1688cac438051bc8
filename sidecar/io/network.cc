#include "sidecar/io/network.h"

#include <netdb.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "common/address.h"
#include "common/error.h"

namespace varve::io {

UniqueFd listen_on_port(const std::string& address) {
  const HostAndPort place = HostAndPort::parse(address).value_or(HostAndPort{"127.0.0.1", "0"});
  const addrinfo wanted{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(place.host.c_str(), place.port.c_str(), &wanted, &found);
      error != 0) {
    throw Error(Code::kInvalid, "could not listen on {}: {}", address, ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owned(found, ::freeaddrinfo);
  UniqueFd socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    throw Error::system("could not listen on {}", address);
  }
  return socket;
}

uint16_t local_port(const UniqueFd& socket) {
  sockaddr_in6 address{};  // An IPv4 address has its port in the same place.
  socklen_t size = sizeof address;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

TlsContext load_tls_files(const fs::path& certificate, const fs::path& key) {
  TlsContext context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  if (SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()) != 1) {
    throw Error(Code::kInvalid, "tls.certificate: \"{}\" cannot be read as a certificate in PEM",
                certificate.native());
  }
  if (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context.get()) != 1) {
    throw Error(Code::kInvalid,
                "tls.key: \"{}\" cannot be read as that certificate's key, in PEM with no password",
                key.native());
  }
  return context;
}

std::string pem_of(const x509_st* certificate) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  if (certificate == nullptr || PEM_write_bio_X509(memory.get(), certificate) != 1) return "";
  char* text = nullptr;
  const long size = BIO_get_mem_data(memory.get(), &text);
  return {text, static_cast<size_t>(size)};
}

}  // namespace varve::io
