#include "sidecar/remote/signature.h"

#include <gmock/gmock.h>

namespace varve::remote {
namespace {

// The examples in S3's API reference, under "Signature Calculations for the Authorization Header".
std::string authorization_of(const Request& request) {
  const Credentials example{"AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
  return signature_headers(request, example, "us-east-1", time_from_us(1'369'353'600'000'000))
      .back();
}

TEST(SignatureTest, ARangedReadIsSignedAsAmazonDoes) {
  EXPECT_THAT(
      authorization_of(
          {"GET", "https://examplebucket.s3.amazonaws.com/test.txt", {"Range: bytes=0-9"}}),
      testing::EndsWith("=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"));
}

TEST(SignatureTest, AListingIsSignedAsAmazonDoes) {
  EXPECT_THAT(
      authorization_of({"GET", "https://examplebucket.s3.amazonaws.com/?max-keys=2&prefix=J"}),
      testing::EndsWith("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
}

}  // namespace
}  // namespace varve::remote
