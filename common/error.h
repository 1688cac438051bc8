// The one way that varve's C++ reports a failure.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace varve {

// The values are gRPC's status codes, so an error crosses the wire unchanged.
enum class Code {
  kCancelled = 1,
  kInvalid = 3,
  kTimedOut = 4,
  kNotFound = 5,
  kExists = 6,
  kDenied = 7,
  kExhausted = 8,
  kRefused = 9,
  kSuperseded = 10,
  kOutOfRange = 11,
  kInternal = 13,
  kUnavailable = 14,
  kDamaged = 15,
  kUnauthenticated = 16,
};

// A fact, and perhaps a hint about what to do.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  Error(Code code, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), code_(code) {}

  // Appends errno's text to the message.
  template <typename... Args>
  static Error system(fmt::format_string<Args...> format, Args&&... args) {
    const int number = errno;
    return from_errno(number, fmt::format(format, std::forward<Args>(args)...));
  }
  static Error from_errno(int number, std::string_view action);

  // The message and the hint as one gRPC status message, and back.
  std::string to_wire() const;
  static Error from_wire(int code, std::string_view message);

  Error with_hint(std::string hint) && {
    hint_ = std::move(hint);
    return std::move(*this);
  }

  Code code() const { return code_; }
  const std::string& hint() const { return hint_; }

 private:
  Code code_;
  std::string hint_;
};

// Asserts an invariant of our own, in release builds too.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) throw Error(Code::kInternal, "internal error: expected that {}", invariant);
}

}  // namespace varve
