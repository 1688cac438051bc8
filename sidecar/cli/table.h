// Output for people.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace varve::cli {

// "12 MB", in Postgres's units.
std::string pretty_size(uint64_t bytes);

// Prints aligned columns. The first row is the heading.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace varve::cli
