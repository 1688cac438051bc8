#include "sidecar/remote/credentials.h"

#include <absl/strings/ascii.h>

#include <cstdlib>
#include <map>
#include <sstream>

#include "common/error.h"
#include "common/posix.h"

namespace varve::remote {
namespace {

std::string stripped(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

std::map<std::string, std::string> read_profile(const fs::path& file, const std::string& profile) {
  std::map<std::string, std::string> values;
  std::istringstream lines(read_file(file).value_or(""));
  std::string section;
  for (std::string line; std::getline(lines, line);) {
    line = stripped(line);
    if (line.starts_with('[')) {
      section = stripped(line.substr(1, line.find(']') - 1));
    } else if (const size_t equals = line.find('=');
               section == profile && equals != std::string::npos) {
      values[absl::AsciiStrToLower(stripped(line.substr(0, equals)))] =
          stripped(line.substr(equals + 1));
    }
  }
  return values;
}

}  // namespace

Credentials find_credentials() {
  Credentials found{environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
                    environment("AWS_SESSION_TOKEN")};
  if (found.key_id.empty() != found.secret.empty()) {
    throw Error(Code::kInvalid, "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set");
  }
  if (!found.key_id.empty()) return found;

  fs::path file = environment("AWS_SHARED_CREDENTIALS_FILE");
  if (file.empty()) file = fs::path(environment("HOME")) / ".aws/credentials";
  std::string profile = environment("AWS_PROFILE");
  if (profile.empty()) profile = "default";
  auto values = read_profile(file, profile);
  found = {values["aws_access_key_id"], values["aws_secret_access_key"],
           values["aws_session_token"]};
  if (!found.key_id.empty() && !found.secret.empty()) return found;
  throw Error(Code::kInvalid, "there are no credentials for the bucket")
      .with_hint(fmt::format(
          "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put them under [{}] in \"{}\".",
          profile, file.native()));
}

}  // namespace varve::remote
