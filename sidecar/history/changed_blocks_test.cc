#include "sidecar/history/changed_blocks.h"

#include <gtest/gtest.h>

namespace varve::history {

TEST(FileChanges, AllFilesShareOneAllowanceAndNoneListsOnlySomeOfItsRemovedRows) {
  BitmapAllowance allowance{3};
  const auto with_removals = [&](std::initializer_list<wal::RowId> rows) {
    FileChanges changes;
    for (const wal::RowId row : rows)
      changes.add({}, {.kind = wal::RowChange::Kind::kDelete, .before = row}, allowance);
    return changes;
  };
  FileChanges first = with_removals({{0, 1}, {0, 2}, {5, 1}});
  ASSERT_EQ(first.removed_rows().size(), 2);
  EXPECT_EQ(first.removed_rows().at(0)[0], 0b110);

  const FileChanges second = with_removals({{7, 1}, {8, 1}});
  EXPECT_TRUE(second.removed_rows().empty());
  first.add(second);
  EXPECT_TRUE(first.removed_rows().empty());
}

}  // namespace varve::history
