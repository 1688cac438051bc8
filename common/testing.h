// Helpers for unit tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/error.h"
#include "common/posix.h"

namespace varve {

// Matches a callable that throws an Error whose message contains `text`.
inline auto FailsWith(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

class ScratchDirectory {
 public:
  ScratchDirectory() { make_private_directories(path_); }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_ = fs::temp_directory_path() / random_id();
};

}  // namespace varve
