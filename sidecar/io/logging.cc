#include "sidecar/io/logging.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

namespace varve::log {

void write(Level level, std::string_view message) {
  // Never destroyed, since threads may log during exit.
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("varve", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%d %T.%e%z %l: %v");
    return made;
  }();
  constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  logger->log(kLevels.at(static_cast<size_t>(level)), message);
}

}  // namespace varve::log
