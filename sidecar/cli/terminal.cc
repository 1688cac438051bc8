#include "sidecar/cli/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "common/error.h"

namespace varve::cli {

std::string pretty_size(uint64_t bytes) {
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (bytes < 10240) return fmt::format("{} {}", bytes, unit);
    bytes = (bytes + 512) / 1024;
  }
  return fmt::format("{} TB", bytes);
}

std::string short_time(Time time) { return format_time(time).erase(19, 7); }

std::string printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(
      safe, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return safe;
}

void confirm() {
  std::string answer;
  if (::isatty(STDIN_FILENO) != 0) {
    fmt::print(stderr, "Go on? [y/N] ");
    std::getline(std::cin, answer);
  }
  if (answer == "y" || answer == "Y" || answer == "yes") return;
  throw Error(Code::kCancelled, "nothing was changed")
      .with_hint("Give --yes to go on without being asked.");
}

Progress::Progress(const char* activity) {
  if (::isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::jthread([activity](const std::stop_token& stop) {
    for (int tenths = 0; !stop.stop_requested(); ++tenths) {
      if (tenths % 10 == 0) fmt::print(stderr, "\r{}: {} s", activity, tenths / 10);
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    fmt::print(stderr, "\r\033[K");
  });
}

CopyProgress::CopyProgress() : is_terminal_(::isatty(STDERR_FILENO) != 0) {}

CopyProgress::~CopyProgress() {
  if (is_terminal_) std::fputs("\r\033[K", stderr);
}

void CopyProgress::show(uint64_t done_bytes, uint64_t total_bytes) const {
  if (!is_terminal_) return;
  fmt::print(stderr, "\rCopying: {} of {}\033[K", pretty_size(done_bytes),
             pretty_size(std::max(done_bytes, total_bytes)));
}

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:{}}  ", row[i], widths[i]);
    line.erase(line.find_last_not_of(' ') + 1);
    fmt::print("{}\n", line);
  }
}

}  // namespace varve::cli
