#include "common/claim_file.h"

#include <sstream>

#include "common/error.h"
#include "common/posix.h"

namespace varve {
namespace {

constexpr std::string_view kFormat = "varve-claim-1";

}  // namespace

std::optional<ClaimFile> ClaimFile::load(const fs::path& data_directory, const char* file) {
  const fs::path path = data_directory / file;
  const auto text = read_file(path, 4096);
  if (!text) return std::nullopt;
  std::string format;
  std::string ref;
  ClaimFile claim;
  std::string epoch;
  std::string take_overs;
  std::istringstream lines(*text);
  for (std::string* line :
       {&format, &ref, &claim.token, &claim.next_token, &epoch, &claim.branch_id, &take_overs})
    std::getline(lines, *line);
  claim.epoch = Epoch{std::strtoull(epoch.c_str(), nullptr, 10)};
  claim.take_overs = std::strtoull(take_overs.c_str(), nullptr, 10);
  if (format != kFormat || claim.token.empty()) {
    throw Error(Code::kDamaged, "\"{}\" is damaged, or was written by a newer varve",
                path.native());
  }
  claim.ref = BranchRef::parse(ref);
  return claim;
}

void ClaimFile::save(const fs::path& data_directory, const char* file) const {
  replace_file_durably(
      data_directory / file,
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}\n{}\n", kFormat, ref.text(), token, next_token,
                  static_cast<uint64_t>(epoch), branch_id, take_overs));
}

}  // namespace varve
