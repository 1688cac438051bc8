#include "sidecar/remote/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/time/time.h>
#include <ini.h>

#include <map>
#include <nlohmann/json.hpp>

#include "common/address.h"
#include "common/error.h"
#include "common/posix.h"
#include "sidecar/io/process.h"

namespace varve::remote {
namespace {

using namespace std::chrono_literals;

constexpr auto kProviderTimeout = 5s;
// Off Amazon's machines, nothing answers.
constexpr auto kInstanceTimeout = 1s;
constexpr auto kFileLifetime = 10s;
constexpr auto kLongestLifetime = 1h;
constexpr auto kRenewalRetryInterval = 1s;
// inih cuts a longer name, which could then match another profile's.
constexpr size_t kMostSectionBytes = 48;

using Values = std::map<std::string, std::string>;

struct Section {
  std::string name;
  Values& values;
};

int note_value(void* user, const char* name, const char* key, const char* value) {
  auto& section = *static_cast<Section*>(user);
  if (absl::StripAsciiWhitespace(name) == section.name && section.name.size() <= kMostSectionBytes)
    section.values[absl::AsciiStrToLower(key)] = value;
  return 1;
}

std::string variable_or(const char* name, const std::string& otherwise) {
  const std::string value = environment(name);
  return value.empty() ? otherwise : value;
}

fs::path credentials_file() {
  return variable_or("AWS_SHARED_CREDENTIALS_FILE", environment("HOME") + "/.aws/credentials");
}

Values read_profile(const std::string& name) {
  if (name.size() > kMostSectionBytes)
    throw Error(Code::kInvalid, "AWS_PROFILE has more than {} characters", kMostSectionBytes);
  static std::once_flag once;
  std::call_once(once, [] {
    ini_max_line = 64 << 10;  // A session token is far longer than the default allows.
    ini_allow_multiline = false;
  });
  Values values;
  const auto read = [&](const fs::path& file, const std::string& heading) {
    Section section{heading, values};
    ini_parse_string(read_file(file).value_or("").c_str(), note_value, &section);
  };
  const fs::path config = variable_or("AWS_CONFIG_FILE", environment("HOME") + "/.aws/config");
  if (name == "default") read(config, name);
  read(config, "profile " + name);
  read(credentials_file(), name);
  return values;
}

// It goes into a header.
std::string read_token(const fs::path& file) {
  const auto text = read_file(file);
  if (!text) throw Error(Code::kInvalid, "the token file \"{}\" is missing", file.native());
  return std::string(absl::StripAsciiWhitespace(*text));
}

// No error quotes what a source has given, since that may be secret.
Credentials checked(Credentials found, const std::string& expiry, const std::string& source) {
  absl::Time time = absl::InfiniteFuture();
  if (found.key_id.empty() || found.secret.empty() ||
      !std::ranges::all_of(found.key_id + found.session_token, absl::ascii_isgraph) ||
      (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry, &time, nullptr)))
    throw Error(Code::kRefused, "{} has given no credentials in the form that AWS uses", source);
  if (!expiry.empty()) found.expires = time_from_us(absl::ToUnixMicros(time));
  if (found.expires > now()) return found;
  throw Error(Code::kRefused, "{} has given credentials that expired at {}", source, expiry);
}

Credentials from_json(const std::string& text, const char* token_key, const std::string& source) {
  const auto json = nlohmann::json::parse(text, nullptr, false);
  const auto field = [&](const char* key) {
    return json.contains(key) && json[key].is_string() ? json[key].get<std::string>() : "";
  };
  return checked({field("AccessKeyId"), field("SecretAccessKey"), field(token_key)},
                 field("Expiration"), source);
}

Response require_success(Response response, const std::string& source) {
  if (response.is_success()) return response;
  if (response.status == 0)
    throw Error(Code::kTimedOut, "{} does not answer: {}", source, response.failure);
  throw Error(response.status >= 500 || response.status == 429 ? Code::kTimedOut : Code::kRefused,
              "{} gives no credentials: HTTP {} {}", source, response.status,
              xml_field(response, "ErrorResponse/Error/Message"));
}

Credentials from_process(const std::string& command) {
  const io::Outcome outcome = io::run({"timeout", "60", "sh", "-c", command});
  if (outcome.status == 0) return from_json(outcome.output, "SessionToken", "credential_process");
  constexpr int kTimeoutStatus = 124;
  throw Error(outcome.status == kTimeoutStatus ? Code::kTimedOut : Code::kRefused,
              "credential_process has failed with status {}: {}", outcome.status, outcome.errors);
}

Credentials from_web_identity(Http& http, const std::string& region, const std::string& role,
                              const fs::path& token_file, const std::string& session) {
  if (role.empty()) throw Error(Code::kInvalid, "a web identity needs AWS_ROLE_ARN or role_arn");
  const std::string endpoint = variable_or(
      "AWS_ENDPOINT_URL_STS",
      variable_or("AWS_ENDPOINT_URL", fmt::format("https://sts.{}.amazonaws.com", region)));
  const std::string form = fmt::format(
      "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn={}&RoleSessionName={}"
      "&WebIdentityToken={}",
      url_encoded(role), url_encoded(session.empty() ? "varve" : session),
      url_encoded(read_token(token_file)));
  const std::string source = "STS at " + endpoint;
  const Response response = require_success(
      http.perform({"POST", endpoint, {"Content-Type: application/x-www-form-urlencoded"}, form},
                   kProviderTimeout),
      source);
  const auto field = [&](const std::string& name) {
    const std::string path =
        "AssumeRoleWithWebIdentityResponse/AssumeRoleWithWebIdentityResult/Credentials/" + name;
    return xml_field(response, path.c_str());
  };
  return checked({field("AccessKeyId"), field("SecretAccessKey"), field("SessionToken")},
                 field("Expiration"), source);
}

// One that we cannot use is an error, since the machine's role would be somebody else.
Credentials from_profile(Http& http, const std::string& region, const std::string& name,
                         Values profile) {
  if (profile.contains("web_identity_token_file")) {
    return from_web_identity(http, region, profile["role_arn"], profile["web_identity_token_file"],
                             profile["role_session_name"]);
  }
  if (!profile.contains("role_arn") && profile.contains("aws_access_key_id")) {
    return checked({profile["aws_access_key_id"], profile["aws_secret_access_key"],
                    profile["aws_session_token"], Time::max(), true},
                   "", "profile " + name);
  }
  if (!profile.contains("role_arn") && profile.contains("credential_process"))
    return from_process(profile["credential_process"]);
  throw Error(Code::kInvalid, "profile {} has no credentials that varve can use", name)
      .with_hint(
          "For an assumed role or single sign-on, use another profile with: credential_process = "
          "aws configure export-credentials --profile NAME");
}

Credentials from_container(Http& http, const std::string& url) {
  const size_t start = url.find("://") + 3;
  std::string host = url.substr(start, url.find('/', start) - start);
  host = HostAndPort::parse(host)
             .value_or(HostAndPort::parse(host + ":80").value_or(HostAndPort()))
             .host;
  const bool is_local = is_loopback(host) || host == "169.254.170.2" || host == "169.254.170.23" ||
                        host == "fd00:ec2::23";
  if (!is_local && !url.starts_with("https://")) {
    throw Error(Code::kInvalid,
                "AWS_CONTAINER_CREDENTIALS_FULL_URI names another host, and so needs https://");
  }
  const std::string file = environment("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const std::string token =
      file.empty() ? environment("AWS_CONTAINER_AUTHORIZATION_TOKEN") : read_token(file);
  if (token.find_first_of("\r\n") != std::string::npos)
    throw Error(Code::kInvalid, "the container's authorization token has more than one line");
  Request request{.method = "GET", .url = url, .is_local = is_local};
  if (!token.empty()) request.headers = {"Authorization: " + token};
  const std::string source = "the container's agent at " + url;
  return from_json(require_success(http.perform(request, kProviderTimeout), source).body, "Token",
                   source);
}

// Empty if this is no such machine, or it has no role.
std::optional<Credentials> from_instance(Http& http) {
  if (absl::AsciiStrToLower(environment("AWS_EC2_METADATA_DISABLED")) == "true") return {};
  std::string base = variable_or("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254");
  while (base.ends_with('/')) base.pop_back();
  const auto ask = [&](const char* method, const std::string& path, const std::string& header) {
    return http.perform(
        {.method = method, .url = base + "/latest/" + path, .headers = {header}, .is_local = true},
        kInstanceTimeout);
  };
  const Response token = ask("PUT", "api/token", "X-aws-ec2-metadata-token-ttl-seconds: 60");
  if (!token.is_success() || !std::ranges::all_of(token.body, absl::ascii_isgraph)) return {};
  const std::string header = "X-aws-ec2-metadata-token: " + token.body;
  const std::string roles = "meta-data/iam/security-credentials/";
  const std::string source = "the instance's metadata service";
  const Response role = ask("GET", roles, header);
  if (role.status == 404) return {};
  const std::string name(absl::StripAsciiWhitespace(require_success(role, source).body));
  return from_json(require_success(ask("GET", roles + name, header), source).body, "Token", source);
}

}  // namespace

Credentials find_credentials(Http& http, const std::string& region) {
  Credentials given{environment("AWS_ACCESS_KEY_ID"), environment("AWS_SECRET_ACCESS_KEY"),
                    environment("AWS_SESSION_TOKEN")};
  if (given.key_id.empty() != given.secret.empty())
    throw Error(Code::kInvalid, "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set");
  if (!given.key_id.empty()) return given;
  if (const std::string file = environment("AWS_WEB_IDENTITY_TOKEN_FILE"); !file.empty()) {
    return from_web_identity(http, region, environment("AWS_ROLE_ARN"), file,
                             environment("AWS_ROLE_SESSION_NAME"));
  }
  const std::string name = variable_or("AWS_PROFILE", "default");
  const Values profile = read_profile(name);
  const auto names_an_identity = [](const auto& each) {
    return each.first == "aws_access_key_id" || each.first == "credential_process" ||
           each.first == "role_arn" || each.first.starts_with("sso_");
  };
  if (std::ranges::any_of(profile, names_an_identity) || (profile.empty() && name != "default"))
    return from_profile(http, region, name, profile);

  if (const std::string path = environment("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"); !path.empty())
    return from_container(http, "http://169.254.170.2" + path);
  if (const std::string url = environment("AWS_CONTAINER_CREDENTIALS_FULL_URI"); !url.empty())
    return from_container(http, url);
  if (const auto found = from_instance(http)) return *found;
  throw Error(Code::kInvalid, "there are no credentials for the bucket")
      .with_hint(fmt::format("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, put them under [{}] "
                             "in \"{}\", or give this machine a role.",
                             name, credentials_file().native()));
}

Credentials CredentialCache::get() {
  std::unique_lock lock(mutex_);
  if (now() >= renew_at_) {
    const bool are_good = now() < credentials_.expires;
    lock.unlock();
    // While they are good, only one thread waits for new ones.
    std::unique_lock renewal(renewal_mutex_, std::try_to_lock);
    if (!renewal && !are_good) renewal.lock();
    if (renewal) renew();
    lock.lock();
  }
  if (failure_ && now() >= credentials_.expires) std::rethrow_exception(failure_);
  return credentials_;
}

void CredentialCache::renew() {
  if (const std::lock_guard lock(mutex_); now() < renew_at_) return;
  try {
    const Credentials found = find_();
    const std::lock_guard lock(mutex_);
    credentials_ = found;
    failure_ = nullptr;
    renew_at_ =
        now() + std::clamp<Time::duration>((found.expires - now()) / 2, kRenewalRetryInterval,
                                           found.is_from_file ? kFileLifetime : kLongestLifetime);
  } catch (const Error&) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    renew_at_ = now() + kRenewalRetryInterval;
  }
}

}  // namespace varve::remote
