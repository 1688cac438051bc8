#include "sidecar/import/page_import.h"

#include "common/testing.h"
#include "sidecar/ingest/relations.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::importing {
namespace {

ForkId imported_file(uint32_t number) { return {{{1663, 5}, number}}; }

std::string page_named(const PageKey& key) {
  std::string page(kPageSize, '\0');
  return page.replace(kPageSize - sizeof key, sizeof key, bytes_of(key));
}

TEST(PageImportTest, FilesAndSegmentsMayComeInAnyOrder) {
  io::FakeDisk disk;
  disk.make_directory_durably("/store");
  store::Store::create(disk, "/store", Lsn{100});
  store::Store store(disk, "/store", Codec::kLz4, {});
  const std::vector<std::pair<PageKey, uint32_t>> runs{{{imported_file(9)}, 3},
                                                       {{imported_file(7), kPagesPerSegment}, 1500},
                                                       {{imported_file(8)}, 0},
                                                       {{imported_file(1)}, 1024},
                                                       {{imported_file(7)}, 2}};
  PageImport import(store);
  for (auto [key, count] : runs) {
    import.add(key, "");
    for (; count > 0; --count, ++key.block) import.add(key, page_named(key));
  }
  import.finish({});

  ingest::Relations relations;
  ingest::load_relations(store.lookup(), relations);
  EXPECT_THAT(ingest::read_sizes(store.lookup(), relations, Lsn{100}),
              testing::ElementsAre(ForkSize{imported_file(1), 1024},
                                   ForkSize{imported_file(7), kPagesPerSegment + 1500},
                                   ForkSize{imported_file(8), 0}, ForkSize{imported_file(9), 3}));
  std::string page(kPageSize, '?');
  for (auto [key, count] : runs) {
    for (; count > 0; --count, ++key.block) {
      store::Lookup lookup = store.lookup();
      lookup.plan(relations.history(key, Lsn{100}));
      lookup.read();
      restore_image(lookup.versions(0).at(0).value, page.data());
      ASSERT_EQ(page, page_named(key));
    }
  }
}

}  // namespace

}  // namespace varve::importing
