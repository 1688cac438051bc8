#include "sidecar/ingest/relations.h"

#include "common/testing.h"
#include "sidecar/ingest/schema.h"

namespace varve::ingest {
namespace {

using Kind = RelationEvent::Kind;

constexpr ForkId kSource{{{1663, 1}, 7}};
constexpr ForkId kCopy{{{1663, 2}, 7}};

// "database:first-last" for each stretch.
std::string history(const Relations& relations, PageKey page, uint64_t lsn) {
  std::string text;
  for (const auto& [key, lsns] : relations.history(page, Lsn{lsn})) {
    text += fmt::format("{}:{}-{} ", page_of(key)->file.relation.database.oid, lsns.first.value,
                        lsns.last.value);
  }
  return text;
}

TEST(Relations, TruncationEndsTheHistoryOfBlocksPastIt) {
  Relations relations;
  relations.add({Lsn{10}, kSource, Kind::kCreated});
  relations.add({Lsn{20}, kSource, Kind::kTruncated, 5});
  EXPECT_EQ(history(relations, {kSource, 4}, 30), "1:10-30 ");
  EXPECT_EQ(history(relations, {kSource, 5}, 30), "1:20-30 ");
  EXPECT_EQ(history(relations, {kSource, 5}, 19), "1:10-19 ");
}

TEST(Relations, CopyReadsItsSourceAsOfTheCopyAndOutlivesIt) {
  Relations relations;
  relations.add({Lsn{10}, kSource, Kind::kCreated});
  relations.add({Lsn{20}, kCopy, Kind::kCopied, 0, kSource.relation.database});
  relations.add({Lsn{30}, kSource, Kind::kDropped});
  relations.add({Lsn{40}, kSource, Kind::kCopied, 0, kCopy.relation.database});
  EXPECT_EQ(history(relations, {kCopy, 0}, 35), "2:20-35 1:10-19 ");
  EXPECT_EQ(history(relations, {kSource, 0}, 35), "");
  EXPECT_EQ(history(relations, {kSource, 0}, 50), "1:40-50 2:20-39 1:10-19 ");
  EXPECT_THAT(relations.list(Lsn{35}), testing::ElementsAre(kCopy));
}

TEST(Schema, ImageLeavesOutOnlyAHoleOfZeros) {
  std::string page(kPageSize, 'x');
  page.replace(12, 4, bytes_of(std::array<uint16_t, 2>{100, 8000}));
  for (const bool zeros : {false, true}) {
    if (zeros) page.replace(100, 7900, 7900, '\0');
    std::string value;
    encode_page(page, value);
    EXPECT_EQ(value.size() < 400, zeros);
    std::string restored(kPageSize, '?');
    restore_image(value, restored.data());
    EXPECT_EQ(restored, page);
  }
}

}  // namespace
}  // namespace varve::ingest
