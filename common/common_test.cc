#include <fcntl.h>
#include <unistd.h>

#include "common/address.h"
#include "common/branch_ref.h"
#include "common/data_directory.h"
#include "common/extent.h"
#include "common/home.h"
#include "common/page.h"
#include "common/page_value.h"
#include "common/settings.h"
#include "common/skeleton_copier.h"
#include "common/testing.h"

namespace varve {
namespace {

TEST(StoredImage, IsThePageOnlyIfItIsTheLastVersionAndRecentEnough) {
  const ExtentName name{1, 2, 3, Lsn{100}, Lsn{200}};
  const auto extent_of = [&](std::initializer_list<std::string> values) {
    std::string versions;
    for (const std::string& value : values) {
      append_varint(versions, 10);
      append_varint(versions, value.size() * 2 + 1);
      versions += value;
    }
    std::string packed;
    compress(Codec::kLz4, versions, packed);
    return std::string(bytes_of(extent_crc(name, packed))) + packed;
  };
  const std::string page(kPageSize, 'p');
  std::string image;
  std::string record;
  encode_page(page, image);
  encode_record("record", false, record);

  std::string found(kPageSize, '\0');
  EXPECT_TRUE(restore_stored_image(name, extent_of({record, image}), found.data(), Lsn{120}));
  EXPECT_TRUE(found == page);
  EXPECT_FALSE(restore_stored_image(name, extent_of({record, image}), found.data(), Lsn{121}));
  EXPECT_FALSE(restore_stored_image(name, extent_of({image, record}), found.data()));
  EXPECT_FALSE(
      restore_stored_image({1, 2, 4, Lsn{100}, Lsn{200}}, extent_of({image}), found.data()));
}

TEST(Settings, OnlyWhatLooksLikeACredentialIsWithheldAndItsNameStays) {
  for (const std::string line :
       {"a.b = 'host=x password = y'", "a.b='https://h/?token=x'", "A.Salt 'x'", "a.key = '/x'",
        "a.pin_key = 1234", "a.key_script = '/bin/get --token x'", "a.secret_path = '/hooks/x'"}) {
    const std::string screened = without_credentials(line);
    EXPECT_EQ(withheld_settings(screened), std::set{setting_name(line)});
    EXPECT_EQ(screened, "#withheld:" + setting_name(line) + '\n');
    EXPECT_EQ(settings_for_copies(screened), screened);
  }
  for (const std::string line : {"passwordcheck.min_password_length = '8'\n", "a.use_keys = on\n",
                                 "pgsodium.getkey_script = '/bin/key'\n"})
    EXPECT_EQ(without_credentials(line), line);
}

TEST(Address, AListMayHaveSpacesAndAPathMayHaveCommas) {
  EXPECT_EQ(sidecar_address(" a:1 , [::1]:2,unix:/s,"), "a:1,[::1]:2,/s");
  EXPECT_EQ(split_addresses("/x,y/s,b:2"), (std::vector<std::string>{"/x,y/s", "b:2"}));
  for (const char* bad : {"a:1,b", ",", "a,b:2"}) EXPECT_THROW(sidecar_address(bad), Error) << bad;
}

TEST(BranchRef, TenantAloneMeansMain) {
  EXPECT_EQ(BranchRef::parse("app").text(), "app/main");
  EXPECT_EQ(BranchRef::parse("app/ci-7.b").branch, "ci-7.b");
}

TEST(BranchRef, NameCannotEscapeItsDirectory) {
  for (const char* text : {"", "..", ".a", "a/..", "a/", "/a", "a/b/c", "a b", "-a", "a\n"}) {
    EXPECT_THAT([&] { BranchRef::parse(text); }, FailsWith("not a valid")) << text;
  }
}

TEST(ScratchDirectory, WhatAKilledProcessLeftIsRemovedAndNothingElse) {
  const ScratchDirectory parent;
  const ScratchDirectory in_use(parent.path());
  const fs::path users = parent.path() / "varve-scratch-shop.tmp";
  make_private_directories(users);
  const auto die = [&] {
    const ScratchDirectory left(parent.path());
    write_file(left.path() / "rows", "secret");
    ::_exit(0);
  };
  EXPECT_EXIT(die(), testing::ExitedWithCode(0), "");
  const auto entries = [&] { return std::distance(fs::directory_iterator(parent.path()), {}); };
  ASSERT_EQ(entries(), 3);
  { const ScratchDirectory next(parent.path()); }
  EXPECT_EQ(entries(), 2);
  EXPECT_TRUE(fs::exists(in_use.path()) && fs::exists(users));
}

TEST(Home, TheSidecarKeepsItsLockWhenItAsksWhoHasIt) {
  const ScratchDirectory home;
  lock_home(home.path());
  running_sidecar(home.path());
  struct flock holder = {.l_type = F_WRLCK};
  ::fcntl(PlainFile(home.path() / "varve.lock", O_RDWR).fd(), F_OFD_GETLK, &holder);
  EXPECT_EQ(holder.l_pid, ::getpid());
}

TEST(DataDirectory, RecognisesRelationFiles) {
  EXPECT_EQ(parse_relation_path("base/5/16384_vm.2"),
            (RelationFile{{{{1663, 5}, 16384}, Fork::kVisibility}, 2}));
  EXPECT_EQ(parse_relation_path("pg_tblspc/99/PG_15_202209061/5/7_init"),
            (RelationFile{{{{99, 5}, 7}, Fork::kInit}, 0}));
  for (const char* path : {"base/5/t3_16384", "base/5/PG_VERSION", "pg_xact/0000", "base/5/7_x"}) {
    EXPECT_EQ(parse_relation_path(path), std::nullopt) << path;
  }
}

TEST(DataDirectory, NamesWalSegments) {
  const Lsn lsn{0x2'3400'0000};
  EXPECT_EQ(wal_segment_path(1, lsn + 5, 16 << 20), "pg_wal/000000010000000200000034");
  EXPECT_EQ(parse_wal_segment_name("000000010000000200000034.ready", 16 << 20), lsn);
  EXPECT_EQ(parse_wal_segment_name("archive_status_and_more_text", 16 << 20), std::nullopt);
}

TEST(SkeletonCopier, SendsNoPagesAndOnlyWhatChanged) {
  const ScratchDirectory scratch;
  const auto put = [&](const std::string& path, const std::string& contents) {
    make_private_directories((scratch.path() / path).parent_path());
    write_file(scratch.path() / path, contents);
  };
  for (const char* path : {"base/5/7", "base/5/7_vm", "base/5/t3_8", "base/5/7_fsm",
                           "base/5/9_init", "pg_wal/000000010000000000000001", "postmaster.pid",
                           "varve/cache", "log/today", "pg_xact/0000"}) {
    put(path, path);
  }
  SkeletonCopier copier(scratch.path(), "log");
  const auto files_with_data = [&] {
    std::set<std::string> paths;
    copier.copy("control", [&](const SkeletonPiece& piece) {
      if (!piece.data.empty()) paths.emplace(piece.path);
    });
    return paths;
  };
  EXPECT_THAT(files_with_data(),
              testing::ElementsAre("base/5/7_fsm", "base/5/9_init", kControlFile, "pg_xact/0000"));
  put("pg_xact/0000", "pg_xact/1111");
  EXPECT_THAT(files_with_data(), testing::ElementsAre(kControlFile, "pg_xact/0000"));
}

TEST(Settings, RestoringSomeKeepsLaterChangesToTheRest) {
  const ScratchDirectory scratch;
  const fs::path file = scratch.path() / "auto.conf";
  write_file(file, "ours = 'new'\nadded = 'x'\ntheirs = 'new'\n");
  restore_settings(file, "theirs = 'old'\nours = 'old'\n", {"ours", "added"});
  EXPECT_EQ(read_file(file), "theirs = 'new'\nours = 'old'\n");
}

}  // namespace
}  // namespace varve
