// Reading what people type, and writing for them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace varve {

// std::regex takes stack for each character, so callers cut or refuse longer text.
inline constexpr size_t kMaxMatchedBytes = 200;
// The groups, if the whole text matches without regard to case.
std::optional<std::vector<std::string>> match(const std::string& text, const std::string& pattern);
// As "varve log" prints it or as SQL spells it, with or without its schema.
bool names_table(std::string_view typed, const std::string& schema, const std::string& name);

// "12 MB", in Postgres's units.
std::string pretty_size(uint64_t bytes);
// With control characters made harmless, for names that come from a database.
std::string printable(std::string_view text);

}  // namespace varve
