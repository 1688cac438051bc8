#include <fcntl.h>
#include <seccomp.h>

#include <future>

#include <sys/resource.h>
#include <csignal>
#include "common/checksum.h"
#include "common/testing.h"
#include "sidecar/io/background.h"
#include "sidecar/io/container.h"
#include "sidecar/io/counters.h"
#include "sidecar/io/local_disk.h"
#include "sidecar/io/loop_reads.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::io {
namespace {

using testing::ElementsAre;

constexpr Format kFormat{"TESTFILE", 1, "test file"};

std::string pattern(size_t size) {
  std::string bytes(size, '\0');
  for (size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(i * 31 + i / 251);
  return bytes;
}

// Writes a file, and reads more scattered ranges of it than a ring holds.
bool round_trips(Disk& disk, const Path& path) {
  const std::string body = pattern(12 << 20);
  ContainerWriter writer(disk, path, kFormat);
  writer.append(body);
  writer.finish("trailer");

  const Container container = open_container(disk, path, kFormat);
  constexpr size_t kStride = 20'011;
  ReadBatch batch;
  for (size_t i = 0; i < 600; ++i) batch.add(*container.file, sizeof(Preamble) + i * kStride, 777);
  batch.run(disk);
  for (size_t i = 0; i < 600; ++i) {
    if (batch.bytes(i) != body.substr(i * kStride, 777)) return false;
  }
  return container.trailer == "trailer";
}

TEST(Checksum, IsCrc32c) { EXPECT_EQ(crc32c("6789", crc32c("12345")), 0xE3069283); }

TEST(LocalDisk, ReadsWhatItWroteInEveryMode) {
  const ScratchDirectory scratch;
  for (const bool uring : {true, false}) {
    for (const bool direct : {true, false}) {
      LocalDisk disk(scratch.path(), {uring, direct});
      EXPECT_TRUE(round_trips(disk, scratch.path() / "file"));
    }
  }
}

TEST(LocalDisk, EmptiesARemovedFileOnceItIsClosedHereUnlessItHasAnotherName) {
  const ScratchDirectory scratch;
  LocalDisk disk(scratch.path(), {});
  const std::string body = pattern(1 << 20);
  const Path folder = scratch.path() / "folder";
  disk.make_directory(folder);
  for (const char* name : {"read", "unread", "linked"}) write_file(folder / name, body);
  fs::create_hard_link(folder / "linked", scratch.path() / "backup");
  write_file(scratch.path() / "outside", body);
  fs::create_symlink(scratch.path() / "outside", folder / "symlink");
  const PlainFile servers_read(folder / "read", O_RDONLY);
  const PlainFile servers_unread(folder / "unread", O_RDONLY);
  auto first = disk.open(folder / "read");
  auto second = disk.open(folder / "read");

  disk.remove(folder);
  EXPECT_THAT(disk.list(scratch.path()), ElementsAre("backup", "outside"));
  EXPECT_EQ(servers_unread.size(), 0);
  first.reset();
  EXPECT_TRUE(read_bytes(disk, *second, 0, body.size()) == body);
  second.reset();
  EXPECT_EQ(servers_read.size(), 0);
  for (const char* name : {"backup", "outside"})
    EXPECT_EQ(fs::file_size(scratch.path() / name), body.size());
}

TEST(LocalDisk, RecyclesASpareOnlyWhenNobodyElseCanReadIt) {
  const ScratchDirectory scratch;
  LocalDisk disk(scratch.path(), {});
  const auto at = [&](const char* name) { return scratch.path() / name; };
  EXPECT_FALSE(disk.keep_as_spare(at("old"), at("spare")));
  write_file(at("old"), pattern(1 << 20));
  ASSERT_TRUE(disk.keep_as_spare(at("old"), at("spare")));
  EXPECT_FALSE(disk.recycle(at("spare"), at("new")));
  auto reader = disk.open(at("old"));
  disk.remove(at("old"));
  EXPECT_FALSE(disk.recycle(at("spare"), at("new")));
  reader.reset();
  EXPECT_TRUE(disk.recycle(at("spare"), at("new")));
  EXPECT_TRUE(read_file(at("new")) == pattern(1 << 20));
  EXPECT_THAT(disk.list(scratch.path()), ElementsAre("new"));
}

TEST(LocalDisk, FallsBackWhenTheKernelRefuses) {
  const ScratchDirectory scratch;
  const auto run_without_either = [&] {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0);
    const scmp_arg_cmp wants_direct{2, SCMP_CMP_MASKED_EQ, O_DIRECT, O_DIRECT};
    seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(openat), 1, &wants_direct);
    seccomp_load(filter);
    LocalDisk disk(scratch.path(), {});
    for (const auto& reason : disk.fallbacks()) fmt::print(stderr, "{};", reason);
    std::_Exit(round_trips(disk, scratch.path() / "file") ? 0 : 1);
  };
  EXPECT_EXIT(run_without_either(), testing::ExitedWithCode(0),
              "kernel refuses io_uring.*filesystem refuses O_DIRECT");
}

TEST(LocalDisk, AWriteThatComesUpShortIsNotTakenForWhole) {
  const ScratchDirectory scratch;
  const auto write_past_a_limit = [&](bool uring) {
    const rlimit limit{8192, 8192};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    LocalDisk disk(scratch.path(), {uring});
    const AlignedBuffer buffer(32768, disk.alignment());
    try {
      disk.create(scratch.path() / "file")->write(0, buffer.view());
    } catch (const Error& error) {
      fmt::print(stderr, "{} after {}", error.what(), fs::file_size(scratch.path() / "file"));
    }
    std::_Exit(0);
  };
  for (const bool uring : {true, false})
    EXPECT_EXIT(write_past_a_limit(uring), testing::ExitedWithCode(0), "too large after 8192");
}

TEST(Background, MovesSmallPiecesWhileOthersRead) {
  const ScratchDirectory scratch;
  LocalDisk disk(scratch.path(), {});
  const AlignedBuffer buffer(1 << 20, disk.alignment());
  const auto count_writes = [&] {
    const uint64_t before = counters.writes;
    disk.create(scratch.path() / "file")->write(0, buffer.view());
    return counters.writes - before;
  };
  const std::jthread reader([](const std::stop_token& stop) {
    while (!stop.stop_requested()) Background::note_foreground();
  });
  {
    const Background background;
    uint64_t most = 0;
    for (int tries = 0; tries < 1000 && most < 16; ++tries) most = std::max(most, count_writes());
    EXPECT_EQ(most, buffer.size() / Background::kPieceBytes);
    EXPECT_TRUE(round_trips(disk, scratch.path() / "file"));
  }
  EXPECT_EQ(count_writes(), 1);
}

Task read_on(Loop& loop, ReadBatch& batch, size_t alignment, std::promise<std::string> result) {
  Reading reading(loop, batch, alignment);
  const bool is_read = co_await reading;
  result.set_value(is_read ? std::string(batch.bytes(0)) : "failed");
}

std::string read_by_loop(Loop& loop, Disk& disk, const File& file, uint64_t offset, uint64_t size) {
  ReadBatch batch;
  batch.add(file, offset, size);
  std::promise<std::string> result;
  auto bytes = result.get_future();
  loop.post([&] { read_on(loop, batch, disk.alignment(), std::move(result)); });
  return bytes.get();
}

TEST(Loop, ReadsFilesThatShareADescriptorNumberInTurn) {
  const ScratchDirectory scratch;
  LocalDisk disk(scratch.path(), {});
  if (!disk.uses_uring()) GTEST_SKIP() << disk.fallbacks()[0];
  for (const bool poll : {false, true}) {
    Loop loop(poll);
    for (const std::string name : {"one", "two"}) {
      const std::string body = name + pattern(2 << 20);
      ContainerWriter writer(disk, scratch.path() / name, kFormat);
      writer.append(body);
      writer.finish("");
      const auto file = disk.open(scratch.path() / name);
      // The second is too large for the registered buffers.
      for (const size_t size : {100, 2 << 20}) {
        EXPECT_TRUE(read_by_loop(loop, disk, *file, sizeof(Preamble), size) ==
                    body.substr(0, size));
      }
      EXPECT_EQ(read_by_loop(loop, disk, *file, file->size() - 1, 2), "failed");
    }
  }
}

TEST(ReadBatch, MergesNeighboursAndWaitsOnce) {
  FakeDisk disk;
  const auto file = disk.create("/f");
  disk.contents("/f") = pattern(1 << 20);
  ReadBatch batch;
  for (const uint64_t offset : {900'000, 10, 8'202, 16'394, 5'000}) batch.add(*file, offset, 8192);
  batch.run(disk);
  EXPECT_THAT(disk.take_read_calls(), ElementsAre(2));
  EXPECT_EQ(batch.bytes(4), disk.contents("/f").substr(5'000, 8192));
}

TEST(ReadBatch, RangePastTheEndIsDamage) {
  FakeDisk disk;
  const auto file = disk.create("/short");
  disk.contents("/short") = pattern(1000);
  ReadBatch batch;
  batch.add(*file, 990, 11);
  EXPECT_THAT([&] { batch.run(disk); }, FailsWith("\"/short\" is damaged"));
}

TEST(Container, NoticesEveryFlippedBitAndEveryCut) {
  FakeDisk disk;
  replace_document(disk, "/doc", kFormat, "contents");
  const std::string good = disk.contents("/doc");
  const auto open = [&] { open_container(disk, "/doc", kFormat); };
  for (size_t i = 0; i < good.size(); ++i) {
    (disk.contents("/doc") = good)[i] ^= 4;
    EXPECT_THAT(open, FailsWith("\"/doc\" is damaged")) << i;
    disk.contents("/doc") = good.substr(0, i);
    EXPECT_THAT(open, FailsWith("\"/doc\" is damaged")) << i;
  }
}

TEST(Container, RefusesANewerFormatByName) {
  FakeDisk disk;
  replace_document(disk, "/doc", {"TESTFILE", 2, "test file"}, "contents");
  EXPECT_THAT([&] { open_container(disk, "/doc", kFormat); }, FailsWith("format version 2"));
}

}  // namespace
}  // namespace varve::io
