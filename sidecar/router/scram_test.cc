#include "sidecar/router/scram.h"

#include <absl/strings/escaping.h>

#include "common/route.h"
#include "common/testing.h"
#include "sidecar/router/protocol.h"

namespace varve::router {
namespace {

// The example of RFC 7677.
const std::string kClientNonce = "rOprNGfwEbeRWgbNEkqO";
const std::string kServerNonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const std::string kProof =
    "c=biws,r=" + kClientNonce + kServerNonce + ",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

Scram exchange_for(const std::string& password, const std::string& certificate_hash = "") {
  std::string salt;
  absl::Base64Unescape("W22ZaJ0SNY7soEsUEjb6gQ==", &salt);
  return {Verifier::derive(password, salt), certificate_hash, kServerNonce};
}

std::string initial_response(const std::string& mechanism, const std::string& binding) {
  const std::string first = binding + ",,n=user,r=" + kClientNonce;
  return mechanism + '\0' + big_endian(first.size()) + first;
}

TEST(Scram, OnlyTheRightPasswordIsProved) {
  Scram right = exchange_for("pencil");
  Scram wrong = exchange_for("pen");
  for (Scram* each : {&right, &wrong}) each->challenge(initial_response("SCRAM-SHA-256", "n"));
  EXPECT_EQ(right.check(kProof), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
  EXPECT_EQ(wrong.check(kProof), std::nullopt);
}

TEST(Scram, ChannelBindingCannotBeRemovedOrBeOfAnotherCertificate) {
  Scram stripped = exchange_for("pencil", "hash");
  EXPECT_THROW(stripped.challenge(initial_response("SCRAM-SHA-256", "y")), Error);
  Scram bound = exchange_for("pencil", "hash");
  bound.challenge(initial_response("SCRAM-SHA-256-PLUS", "p=tls-server-end-point"));
  EXPECT_THROW(bound.check(kProof), Error);
}

TEST(Routes, AreReadFromNamesAndHosts) {
  std::string name = "_1f~shop~pr-7.1~odd~name";
  EXPECT_EQ(Route::take_prefix(name), (Route{{"shop", "pr-7.1"}, Lsn{0x1F}}));
  EXPECT_EQ(name, "odd~name");
  EXPECT_EQ(Route::of_host("shop--pr--7.db.example"), (Route{{"shop", "pr--7"}}));
  for (std::string none : {"postgres", "shop~main", "..~main~db", "_~shop~main~db", "_g~a~b~c"})
    EXPECT_EQ(Route::take_prefix(none), std::nullopt) << none;
}

}  // namespace
}  // namespace varve::router
