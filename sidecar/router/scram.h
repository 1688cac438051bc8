// The server's side of SCRAM-SHA-256, as in RFC 5802 and RFC 7677.
#pragma once

#include <optional>
#include <string>

namespace varve::router {

struct Verifier {
  int iterations = 4096;
  std::string salt;
  std::string stored_key;  // If it is empty, no proof is right.
  std::string server_key;

  // Reads pg_authid's form. Empty for any other kind of password.
  static std::optional<Verifier> parse(std::string_view stored);
  // The password must be ASCII, which SASLprep leaves alone.
  static Verifier derive(std::string_view password, std::string salt);
  bool operator==(const Verifier&) const = default;
};

// One exchange. A message that breaks the protocol throws.
class Scram {
 public:
  // `certificate_hash` is empty if there can be no channel binding.
  Scram(Verifier verifier, std::string certificate_hash, std::string nonce);

  // The body of AuthenticationSASL.
  static std::string mechanisms(bool can_bind);
  // From the body of SASLInitialResponse, the server's first message.
  std::string challenge(std::string_view initial_response);
  // From the client's last message, the server's. Empty if the proof is wrong.
  std::optional<std::string> check(std::string_view response) const;

 private:
  Verifier verifier_;
  std::string certificate_hash_;
  std::string nonce_;
  std::string binding_;
  std::string transcript_;
};

}  // namespace varve::router
