#include "sidecar/tenant/catalog.h"

#include "common/testing.h"

namespace varve::tenant {
namespace {

class CatalogTest : public testing::Test {
 protected:
  void add(const std::string& id, const std::string& base, uint64_t fork, uint64_t horizon) {
    BranchRecord branch = Catalog::sprout(*catalog.with_id(base), Lsn{fork});
    branch.set_id(id);
    branch.set_name(id);
    branch.set_horizon_lsn(horizon);
    catalog.add(branch);
  }

  std::string retained(const std::string& id) {
    std::string text;
    auto all = catalog.retained();
    for (const auto& [first, last] : all[id]) {
      text +=
          fmt::format("{}-{} ", first.value, last == Lsn::max() ? "" : std::to_string(last.value));
    }
    return text;
  }

  Catalog catalog = Catalog::of_root("main", Lsn{100}, Lsn{100});
};

TEST_F(CatalogTest, AncestorsKeepWhatDescendantsCanRead) {
  add("young", "main", 30, 20);
  add("old", "main", 50, 70);
  add("early", "old", 40, 35);  // From before its base's own start.
  EXPECT_EQ(retained("main"), "20-30 35-40 50-50 100- ");
  EXPECT_EQ(retained("old"), "35-40 70- ");
}

TEST_F(CatalogTest, HoldsTenThousandBranches) {
  for (int count = 1; count < 10000; ++count) {
    catalog.require_room();
    catalog.add({});
  }
  EXPECT_THROW(catalog.require_room(), Error);
}

TEST_F(CatalogTest, DeletedBranchStaysWhileAnotherRunsThroughIt) {
  add("a", "main", 200, 100);
  BranchRecord heir = Catalog::sprout(*catalog.with_id("a"), Lsn{250});
  add("child", "a", 300, 300);
  catalog.succeed("a", heir);
  EXPECT_EQ(catalog.named("a")->id(), heir.id());
  EXPECT_THAT(catalog.children(heir.id()), testing::ElementsAre("child"));

  catalog.remove("a");
  catalog.remove("child");
  EXPECT_EQ(retained("a"), "100-250 ");
  catalog.remove(heir.id());
  EXPECT_EQ(catalog.record().branches_size(), 1);
}

}  // namespace
}  // namespace varve::tenant
