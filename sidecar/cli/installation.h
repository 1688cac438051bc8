#pragma once

#include <filesystem>
#include <string>

namespace varve::cli {

// A Postgres on this host that has varve's extension.
struct Installation {
  std::filesystem::path bindir;
  uint32_t major = 0;
  uint32_t minor = 0;
};

Installation find_installation(const std::string& pg_config);
// Looks at PG_CONFIG, at PATH, and where packages put that version.
Installation find_installation(uint32_t major);

}  // namespace varve::cli
