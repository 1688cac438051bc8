// TCP, with TLS.
#pragma once

#include <memory>

#include "common/posix.h"

struct ssl_ctx_st;
struct x509_st;

namespace varve::io {

// `address` is HOST:PORT, or empty for any port on loopback. The socket does not block.
UniqueFd listen_on_port(const std::string& address);
uint16_t local_port(const UniqueFd& socket);

// For either end. Throws, naming the setting, unless the files are in PEM and go together.
using TlsContext = std::shared_ptr<ssl_ctx_st>;
TlsContext load_tls_files(const fs::path& certificate, const fs::path& key);

// Empty for null.
std::string pem_of(const x509_st* certificate);

}  // namespace varve::io
