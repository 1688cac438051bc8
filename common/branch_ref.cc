#include "common/branch_ref.h"

#include <algorithm>

#include "common/error.h"

namespace varve {
namespace {

constexpr size_t kMaxNameLength = 63;

bool is_alphanumeric(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

}  // namespace

BranchRef BranchRef::parse(std::string_view text) {
  const size_t slash = text.find('/');
  BranchRef ref{
      std::string(text.substr(0, slash)),
      std::string(slash == std::string_view::npos ? kMainBranch : text.substr(slash + 1))};
  check_name("tenant", ref.tenant);
  check_name("branch", ref.branch);
  return ref;
}

bool is_valid_name(std::string_view name) {
  const auto allowed = [](char c) {
    return is_alphanumeric(c) || c == '_' || c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= kMaxNameLength && is_alphanumeric(name[0]) &&
         std::all_of(name.begin(), name.end(), allowed);
}

void check_name(std::string_view kind, std::string_view name) {
  if (!is_valid_name(name)) {
    throw Error(Code::kInvalid, "\"{}\" is not a valid {} name", name.substr(0, 100), kind)
        .with_hint(fmt::format("A name is a letter or digit, then up to {} letters, digits, "
                               "\"_\", \"-\" or \".\".",
                               kMaxNameLength - 1));
  }
}

}  // namespace varve
