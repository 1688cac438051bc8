#pragma once

#include <filesystem>

namespace varve::compute {

// Unless the file exists, writes a key and a self-signed certificate to it. That stops those who
// listen in, and with channel binding also those who pose as the server.
void make_certificate_if_missing(const std::filesystem::path& file);

}  // namespace varve::compute
