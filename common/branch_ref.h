// The REF by which users name a branch.
#pragma once

#include <string>

namespace varve {

inline constexpr std::string_view kMainBranch = "main";

struct BranchRef {
  std::string tenant;
  std::string branch;

  // Reads "tenant" or "tenant/branch".
  static BranchRef parse(std::string_view text);
  std::string text() const { return tenant + '/' + branch; }
  bool operator==(const BranchRef&) const = default;
};

inline constexpr size_t kMaxMaskingBytes = 1 << 20;

// Whether it is safe as a file name and in a REF.
bool is_valid_name(std::string_view name);
// Throws unless it is. `kind` is "tenant" or "branch".
void check_name(std::string_view kind, std::string_view name);

}  // namespace varve
