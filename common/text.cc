#include "common/text.h"
#include <fmt/format.h>
#include <algorithm>
#include <map>
#include <regex>

namespace varve {
namespace {

std::string as_sql_reads(std::string_view text) {
  std::string name;
  bool is_quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '"') {
      if (is_quoted || std::isspace(static_cast<unsigned char>(text[i])) == 0)
        name += is_quoted ? text[i]
                          : static_cast<char>(std::tolower(static_cast<unsigned char>(text[i])));
    } else if (is_quoted && text.substr(i).starts_with("\"\"")) {
      name += text[i++];
    } else {
      is_quoted = !is_quoted;
    }
  }
  return name;
}

}  // namespace

bool names_table(std::string_view typed, const std::string& schema, const std::string& name) {
  const std::string full = schema + '.' + name;
  const std::string unquoted = as_sql_reads(typed);
  return name == typed || full == typed || name == unquoted || full == unquoted;
}

std::optional<std::vector<std::string>> match(const std::string& text, const std::string& pattern) {
  thread_local std::map<std::string, std::regex> compiled;
  const std::regex& regex = compiled.try_emplace(pattern, pattern, std::regex::icase).first->second;
  std::smatch groups;
  if (!std::regex_match(text, groups, regex)) return std::nullopt;
  return std::vector<std::string>(groups.begin() + 1, groups.end());
}

std::string pretty_size(uint64_t bytes) {
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (bytes < 10240) return fmt::format("{} {}", bytes, unit);
    bytes = (bytes + 512) / 1024;
  }
  return fmt::format("{} TB", bytes);
}

std::string printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(
      safe, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return safe;
}

}  // namespace varve
