// The text format of COPY.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace varve {

// The fields of a line that Postgres wrote, still escaped. The line has no newline.
inline std::vector<std::string_view> copy_fields(std::string_view line) {
  std::vector<std::string_view> fields;
  for (size_t tab = 0; (tab = line.find('\t')) != std::string_view::npos;
       line.remove_prefix(tab + 1))
    fields.push_back(line.substr(0, tab));
  fields.push_back(line);
  return fields;
}

// Empty for NULL.
inline std::optional<std::string> copy_value(std::string_view field) {
  if (field == "\\N") return std::nullopt;
  constexpr std::string_view kLetters = "bfnrtv";
  constexpr std::string_view kMeanings = "\b\f\n\r\t\v";
  std::string value;
  for (size_t escape = 0; (escape = field.find('\\')) < field.size() - 1 && !field.empty();
       field.remove_prefix(escape + 2)) {
    const size_t letter = kLetters.find(field[escape + 1]);
    value += field.substr(0, escape);
    value += letter == std::string_view::npos ? field[escape + 1] : kMeanings[letter];
  }
  return value += field;
}

}  // namespace varve
