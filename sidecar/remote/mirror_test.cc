#include "sidecar/remote/mirror.h"

#include <gmock/gmock.h>

#include "common/testing.h"
#include "sidecar/io/container.h"
#include "sidecar/io/read_batch.h"
#include "sidecar/remote/directory_bucket.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::remote {
namespace {

constexpr uint64_t kBulkBytes = 512 << 10;

Role role_by_name(const io::Path& name) {
  return name.native().starts_with("bulk") ? Role::kBulk : Role::kDocument;
}

// One sidecar's disk and its tenant.
class Host {
 public:
  Host(Bucket& bucket, std::string name, uint64_t limit_bytes = 0)
      : bucket_(bucket), options_{std::move(name), std::chrono::seconds(10), limit_bytes, {}} {
    disk.make_directory_durably("/t");
  }

  void create() { mirror = Mirror::create(new_tier(), "t", "/t", role_by_name); }
  void load() { mirror = Mirror::load(new_tier(), "t", "/t", role_by_name, {.take_over = true}); }
  void lose_power(uint32_t seed) {
    mirror.reset();
    tier.reset();
    disk.fail_after(0, 0);
    disk.lose_power(seed);
    mirror = Mirror::open(new_tier(), "t", "/t", role_by_name);
  }

  void write(const std::string& name, char filler) {
    const io::AlignedBuffer bytes(kBulkBytes, disk.alignment());
    std::fill_n(bytes.data(), kBulkBytes, filler);
    const auto file = mirror->disk().create("/t/" + name);
    file->write(0, bytes.view());
    file->sync();
    file->settle(kBulkBytes);
    mirror->disk().sync_directory("/t");
  }
  bool holds(const std::string& name, char filler) const {
    const auto file = mirror->disk().open("/t/" + name);
    return io::read_bytes(mirror->disk(), *file, 0, file->size()) ==
           std::string(kBulkBytes, filler);
  }
  void sync() const { mirror->sync(Mirror::no_heads, true); }

  io::FakeDisk disk;
  std::unique_ptr<Tier> tier;
  std::shared_ptr<Mirror> mirror;

 private:
  Tier& new_tier() {
    tier.reset(new Tier{disk, bucket_, options_});  // NOLINT(modernize-make-unique): an aggregate.
    return *tier;
  }

  Bucket& bucket_;
  TierOptions options_;
};

class Mirrors : public testing::Test {
 protected:
  std::vector<std::string> objects() { return bucket.list("t/objects/"); }

  ScratchDirectory scratch;
  DirectoryBucket bucket{"file://" + scratch.path().native()};
};

TEST_F(Mirrors, AnObjectGoesOnlyAfterTheRootThatDropsIt) {
  Host host(bucket, "a");
  host.create();
  host.write("bulk1", 'x');
  host.write("bulk2", 'y');
  host.sync();
  host.mirror->disk().remove("/t/bulk1");
  EXPECT_EQ(objects().size(), 2);
  host.sync();
  EXPECT_THAT(objects(), testing::ElementsAre(testing::EndsWith("bulk2")));
}

TEST_F(Mirrors, AFormerOwnerNeitherPublishesNorDeletes) {
  Host first(bucket, "a");
  first.create();
  first.write("bulk1", 'x');
  first.sync();
  Host second(bucket, "b");
  second.load();

  first.mirror->disk().remove("/t/bulk1");
  first.write("bulk2", 'y');
  EXPECT_THAT([&] { first.sync(); }, FailsWith("the sidecar at b has taken over"));
  EXPECT_THAT([&] { first.mirror->remove_from_bucket(); }, FailsWith("has taken over"));

  second.sync();
  EXPECT_TRUE(second.holds("bulk1", 'x'));
  EXPECT_THAT(objects(), testing::ElementsAre(testing::StartsWith("t/objects/00000001-")));
}

TEST_F(Mirrors, ARunWithoutTheBucketIsRememberedUntilTheNextRoot) {
  Host host(bucket, "a");
  const auto is_outrun = [&] {
    return io::read_document<LeaseRecord>(host.disk, "/t/remote.lease", {"VARVELSE", 1, "lease"})
        .is_outrun();
  };
  host.create();
  host.write("bulk1", 'x');
  host.sync();
  Mirror::do_without(host.disk, "/t");
  host.lose_power(0);
  EXPECT_TRUE(host.mirror->is_ours() && is_outrun());
  host.write("bulk2", 'y');
  host.sync();
  EXPECT_FALSE(is_outrun());
}

TEST_F(Mirrors, AnAlteredRootIsRefused) {
  Host first(bucket, "a");
  first.create();
  first.write("bulk1", 'x');
  first.sync();
  std::string root = read_file(scratch.path() / "t/root").value_or("");
  root.back() ^= 1;
  write_file(scratch.path() / "t/root", root);
  Host second(bucket, "b");
  EXPECT_THAT([&] { second.load(); }, FailsWith("fails its checksum"));
}

TEST(Eviction, APowerCutAtAnyStepLosesNoFile) {
  for (int step = 0;; ++step) {
    const ScratchDirectory scratch;
    DirectoryBucket bucket("file://" + scratch.path().native());
    Host host(bucket, "a", 1);
    host.create();
    host.write("bulk1", 'x');
    host.disk.fail_after(step);
    try {
      host.sync();
      host.tier->evictor.trim();
    } catch (const Error&) {
      ASSERT_TRUE(host.disk.has_failed());
    }
    const bool was_cut = host.disk.has_failed();
    EXPECT_TRUE(was_cut || host.tier->traffic.evictions == 1);

    host.lose_power(step);
    host.sync();
    ASSERT_TRUE(host.holds("bulk1", 'x')) << "at step " << step;
    if (!was_cut) break;
  }
}

}  // namespace
}  // namespace varve::remote
