#include "sidecar/io/logging.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <mutex>
#include <nlohmann/json.hpp>

namespace varve::log {

namespace {

constexpr const char* kTextPattern = "%Y-%m-%d %T.%e%z %l: %v";
constexpr const char* kJsonPattern = R"({"time":"%Y-%m-%dT%T.%e%z","level":"%l",%v})";

std::mutex format_mutex;
bool is_json = false;

// Never destroyed, since threads may log during exit.
spdlog::logger& logger() {
  static spdlog::logger* const made = [] {
    auto* logger = new spdlog::logger("varve", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    logger->set_pattern(kTextPattern);
    return logger;
  }();
  return *made;
}

std::string json_members(std::string_view message, Fields fields) {
  nlohmann::ordered_json object{{"message", message}};
  for (const auto& field : fields)
    std::visit([&](const auto& value) { object[field.first] = value; }, field.second);
  const std::string text = object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return text.substr(1, text.size() - 2);
}

std::string plain_line(std::string_view message, Fields fields) {
  std::string line(message);
  for (const auto& field : fields)
    std::visit([&](const auto& value) { line += fmt::format(" {}={}", field.first, value); },
               field.second);
  return line;
}

}  // namespace

void use_json(bool is_wanted) {
  const std::lock_guard lock(format_mutex);
  logger().set_pattern(is_wanted ? kJsonPattern : kTextPattern);
  is_json = is_wanted;
}

void write(Level level, std::string_view message, Fields fields) {
  constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  const std::lock_guard lock(format_mutex);
  logger().log(kLevels.at(static_cast<size_t>(level)),
               is_json ? json_members(message, fields) : plain_line(message, fields));
}

}  // namespace varve::log
