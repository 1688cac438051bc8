#include "common/settings.h"
#include "common/testing.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::branch {
namespace {

using SkeletonFiles = std::map<std::string, std::string>;

void store_skeleton(Skeletons& skeletons, const SkeletonFiles& files, Lsn end) {
  Skeletons::Upload upload(skeletons);
  for (const auto& [path, data] : files)
    upload.add({.path = path, .hash = hash_chunk(data), .data = data});
  upload.commit(end, Lsn{});
}

SkeletonFiles skeleton_at(const Skeletons& skeletons, Lsn lsn) {
  SkeletonFiles files;
  skeletons.read(skeletons.find(lsn).value(),
                 [&](const SkeletonPiece& piece) { files[std::string(piece.path)] += piece.data; });
  return files;
}

TEST(Screening, RemovesASourcesSecretsFromStoredSkeletonsAndKeepsTheRest) {
  io::FakeDisk disk;
  disk.make_directory_durably("/s");
  SkeletonFiles kept{{"PG_VERSION", "15"},
                     {"global/pg_control", std::string(8192, 'c')},
                     {"pg_xact/0000", "borrowed"},
                     {kSourceSettingsFile, "work_mem = '1MB'\n"}};
  SkeletonFiles stored = kept;
  stored["postgresql.conf"] = "archive_command = 'sesame'\napp.colour = 'blue'\n";
  stored[kSourceSettingsFile] += "jwt.secret = 'sesame-5'\n";
  kept[kSourceSettingsFile] += "#withheld:jwt.secret\n";
  stored["conf.d/a.conf"] = "sesame-2";
  stored["server.key"] = "sesame-3";
  kept["postgresql.conf"] = "app.colour = 'blue'\n";
  {
    Skeletons skeletons(disk, "/s");
    // The second is kept only for a chunk, and has borrowed one from the first.
    stored["postgresql.auto.conf"] = "primary_conninfo = 'sesame-4'\n";
    store_skeleton(skeletons,
                   {{"global/pg_control", std::string(8192, 'b')},
                    {"postgresql.auto.conf", stored["postgresql.auto.conf"]}},
                   Lsn{5});
    for (const uint64_t end : {10, 20, 30}) {
      if (end == 20) stored.erase("postgresql.auto.conf");
      stored["pg_xact/0001"] = std::to_string(end);
      store_skeleton(skeletons, stored, Lsn{end});
    }
    skeletons.collect(std::array{store::LsnRange{Lsn{20}, Lsn::max()}});
    skeletons.screen(false);
  }
  for (const std::string& name : disk.list("/s")) {
    EXPECT_THAT(disk.contents("/s/" + name), testing::Not(testing::HasSubstr("sesame")));
    Skeletons::check(disk, "/s/" + name);
  }
  const Skeletons reopened(disk, "/s");
  for (const uint64_t end : {20, 30}) {
    kept["pg_xact/0001"] = std::to_string(end);
    EXPECT_EQ(skeleton_at(reopened, Lsn{end}), kept);
  }
}

}  // namespace
}  // namespace varve::branch
