#include "sidecar/cli/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace varve::cli {

std::string pretty_size(uint64_t bytes) {
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (bytes < 10240) return fmt::format("{} {}", bytes, unit);
    bytes = (bytes + 512) / 1024;
  }
  return fmt::format("{} TB", bytes);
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
