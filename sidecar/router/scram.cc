#include "sidecar/router/scram.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <openssl/evp.h>

#include "common/bytes.h"
#include "sidecar/io/digest.h"
#include "sidecar/router/protocol.h"

namespace varve::router {
namespace {

using Attributes = std::vector<std::string>;

constexpr std::string_view kMechanism = "SCRAM-SHA-256";
constexpr std::string_view kBoundMechanism = "SCRAM-SHA-256-PLUS";

void require_scram(bool holds, const char* otherwise) {
  if (!holds) throw Error(Code::kInvalid, "malformed SCRAM message: {}", otherwise);
}

}  // namespace

std::optional<Verifier> Verifier::parse(std::string_view stored) {
  const Attributes parts = absl::StrSplit(std::string(stored), absl::ByAnyChar("$:"));
  Verifier verifier;
  if (parts.size() == 5 && parts[0] == kMechanism &&
      absl::SimpleAtoi(parts[1], &verifier.iterations) &&
      absl::Base64Unescape(parts[2], &verifier.salt) &&
      absl::Base64Unescape(parts[3], &verifier.stored_key) &&
      absl::Base64Unescape(parts[4], &verifier.server_key))
    return verifier;
  return std::nullopt;
}

Verifier Verifier::derive(std::string_view password, std::string salt) {
  Verifier verifier{.salt = std::move(salt)};
  std::string salted(SHA256_DIGEST_LENGTH, '\0');
  ensure(PKCS5_PBKDF2_HMAC(password.data(), static_cast<int>(password.size()),
                           io::octets(verifier.salt), static_cast<int>(verifier.salt.size()),
                           verifier.iterations, EVP_sha256(), SHA256_DIGEST_LENGTH,
                           io::writable_octets(salted)) == 1,
         "OpenSSL derives a key");
  verifier.stored_key = io::sha256(io::hmac_sha256(salted, "Client Key"));
  verifier.server_key = io::hmac_sha256(salted, "Server Key");
  return verifier;
}

Scram::Scram(Verifier verifier, std::string certificate_hash, std::string nonce)
    : verifier_(std::move(verifier)),
      certificate_hash_(std::move(certificate_hash)),
      nonce_(std::move(nonce)) {}

std::string Scram::mechanisms(bool can_bind) {
  return (can_bind ? std::string(kBoundMechanism) + '\0' : "") + std::string(kMechanism) + '\0' +
         '\0';
}

std::string Scram::challenge(std::string_view initial_response) {
  ByteReader reader(initial_response, "a SCRAM message");
  const std::string_view mechanism = reader.take(initial_response.find('\0'));
  reader.take(1);
  const std::string first(reader.take(read_big_endian(reader.take(4))));
  const Attributes parts = absl::StrSplit(first, ',');
  require_scram(parts.size() >= 4 && parts[1].empty() && parts[2].starts_with("n=") &&
                    parts[3].starts_with("r="),
                "it lacks a nonce, or has what PostgreSQL does not support");
  binding_ = parts[0] + ",,";
  transcript_ = first.substr(binding_.size());
  if (mechanism == kBoundMechanism && !certificate_hash_.empty()) {
    require_scram(parts[0] == "p=tls-server-end-point", "it names no known channel binding");
    binding_ += certificate_hash_;
  } else {
    // "y" says that the client saw no offer of channel binding, so somebody has removed ours.
    require_scram(mechanism == kMechanism &&
                      (parts[0] == "n" || (parts[0] == "y" && certificate_hash_.empty())),
                  "its mechanism or channel binding is not what was offered");
  }
  nonce_ = parts[3].substr(2) + nonce_;
  std::string answer = fmt::format("r={},s={},i={}", nonce_, absl::Base64Escape(verifier_.salt),
                                   verifier_.iterations);
  transcript_ += ',' + answer;
  return answer;
}

std::optional<std::string> Scram::check(std::string_view response) const {
  const Attributes parts = absl::StrSplit(std::string(response), ',');
  std::string key;
  require_scram(parts.size() >= 3 && parts[1] == "r=" + nonce_ && parts.back().starts_with("p=") &&
                    absl::Base64Unescape(parts.back().substr(2), &key) &&
                    key.size() == SHA256_DIGEST_LENGTH,
                "it lacks the nonce or a proof");
  require_scram(parts[0] == "c=" + absl::Base64Escape(binding_), "its channel binding is wrong");
  const std::string transcript =
      transcript_ + ',' + std::string(response.substr(0, response.rfind(',')));
  const std::string signature = io::hmac_sha256(verifier_.stored_key, transcript);
  for (size_t i = 0; i < key.size(); ++i) key[i] = static_cast<char>(key[i] ^ signature[i]);
  if (!io::secrets_match(io::sha256(key), verifier_.stored_key)) return std::nullopt;
  return "v=" + absl::Base64Escape(io::hmac_sha256(verifier_.server_key, transcript));
}

}  // namespace varve::router
