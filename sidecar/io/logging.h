// The sidecar's log, on standard error. A thin front that keeps spdlog's headers in one file.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <variant>

namespace varve::log {

enum class Level { kInfo, kWarning, kError };

// Facts for programs. Each follows the message as NAME=VALUE, or is a member of its object.
using Fields = std::initializer_list<std::pair<const char*, std::variant<uint64_t, std::string>>>;

void write(Level level, std::string_view message, Fields fields = {});
// Whether each line is a JSON object, from now on.
void use_json(bool is_wanted);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace varve::log
