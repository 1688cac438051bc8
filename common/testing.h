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

// A test that tries every case tries one in this many. SWEEP_STRIDE is for slow builds.
inline int sweep_stride() { return std::max(std::atoi(environment("SWEEP_STRIDE").c_str()), 1); }

}  // namespace varve
