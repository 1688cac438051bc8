#include <gmock/gmock.h>

#include "common/testing.h"
#include "sidecar/io/digest.h"
#include "sidecar/remote/directory_bucket.h"
#include "sidecar/remote/keyring.h"
#include "sidecar/remote/parts.h"

namespace varve::remote {
namespace {

constexpr size_t kSegment = 16 << 10;

class EncryptionTest : public testing::Test {
 protected:
  ObjectRecord put(const std::string& contents) {
    size_t offset = 0;
    return put_part(bucket, "object", contents.size(), true, [&](uint64_t size) {
      return contents.substr(std::exchange(offset, offset + size), size);
    });
  }
  std::string read(const ObjectRecord& part, size_t offset, size_t size) {
    std::string bytes(size, '\0');
    const PartRead wanted{&part, offset, bytes};
    read_parts(bucket, {&wanted, 1});
    return bytes;
  }

  ScratchDirectory folder;
  DirectoryBucket bucket{"file://" + folder.path().native()};
};

TEST_F(EncryptionTest, EveryRangeReadsBackAtEverySize) {
  for (const size_t size : {size_t{1}, kSegment - 1, kSegment, kSegment + 1, 64 * kSegment - 1000,
                            64 * kSegment, 200 * kSegment + 7}) {
    const std::string contents = io::random_bytes(size);
    const ObjectRecord part = put(contents);
    for (const size_t offset : {size_t{0}, size / 3, size - std::min(size, kSegment), size - 1}) {
      for (const size_t length : {size_t{1}, kSegment, 3 * kSegment, size}) {
        const std::string expected = contents.substr(offset, length);
        EXPECT_TRUE(read(part, offset, expected.size()) == expected) << size << ' ' << offset;
      }
    }
  }
}

TEST_F(EncryptionTest, NoSegmentCanBeAlteredOrMoved) {
  const ObjectRecord part = put(std::string(3 * kSegment, 'x'));
  const std::string good = read_file(folder.path() / "object").value_or("");
  EXPECT_EQ(good.find("xxxxxxxx"), std::string::npos);
  const size_t sealed = good.size() / 3;
  std::string flipped = good;
  flipped[sealed + 5] ^= 1;
  for (const std::string& bad : {flipped, good.substr(0, sealed) + good}) {
    write_file(folder.path() / "object", bad);
    EXPECT_EQ(read(part, 0, 9), "xxxxxxxxx");
    EXPECT_THAT([&] { read(part, kSegment + 9000, 1); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("authentication")));
  }
}

// These bytes were made from docs/internals/formats/bucket.md by another program.
TEST_F(EncryptionTest, Version1StillOpens) {
  const std::string key(32, '1');
  const std::string root = io::from_hex(
      "5641525645454e4301000000baaf51c173db99326234356666303630613839636337313473737373737373737373"
      "7373737373737373737373737373737373737373737309c62025eb2529bf621c8982a4dc6d9d7bfde29c");
  EXPECT_EQ(Keyring(key, "").open(root, "r").root, "root");

  ObjectRecord part;
  part.set_key("object");
  part.set_size(kSegment + 4);
  part.set_secret(key);
  const std::string second_segment = io::from_hex("b5fe776b0185a09228206611a904110200aabedc");
  write_file(folder.path() / "object", std::string(kSegment + 16, '?') + second_segment);
  EXPECT_EQ(read(part, kSegment, 4), "tail");
}

TEST_F(EncryptionTest, ARootNeedsItsKeyOrThePreviousOne) {
  const std::string one(32, '1');
  const std::string two(32, '2');
  const std::string sealed = Keyring(one, "").seal("root");
  EXPECT_NE(sealed, Keyring(one, "").seal("root"));
  EXPECT_EQ(Keyring(two, one).open(sealed, "r").root, "root");
  const auto fails = [&](const Keyring& keys, const std::string& object, const char* said) {
    EXPECT_THAT([&] { keys.open(object, "r"); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(said)));
  };
  fails({two, ""}, sealed, "another key");
  fails({}, sealed, "has no key");
  fails({one, ""}, sealed.substr(0, 21) + 'z' + sealed.substr(22), "damaged");
}

}  // namespace
}  // namespace varve::remote
