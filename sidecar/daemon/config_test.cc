#include "sidecar/daemon/config.h"

#include "common/home.h"
#include "common/testing.h"

namespace varve::daemon {
namespace {

Config load(const std::string& file, const std::vector<std::string>& overrides = {}) {
  const ScratchDirectory scratch;
  write_file(scratch.path() / "varve.toml", file);
  return Config::load(scratch.path(), overrides);
}

TEST(Config, ReadsSizesAsPeopleWriteThem) {
  for (const char* text : {"1536kB", "1.5MB", " 1.5 MiB ", "1.5m", "1572864", "1572864 B"}) {
    EXPECT_EQ(parse_size(text), 1536 << 10) << text;
  }
  for (const char* text : {"", "MB", "-1MB", "1,5MB", "1 mile", "nan", "1e30GB"}) {
    EXPECT_THAT([&] { parse_size(text); }, FailsWith("not a size")) << text;
  }
}

TEST(Config, OptionsOverrideAFileSavedOnWindows) {
  const Config config =
      load("\xEF\xBB\xBF[io]\r\nuring = false\r\n[redo]\r\nworkers = 3\r\n",
           {"redo.workers=5", "store.open_layer_size=2MB", "store.compression=ZSTD"});
  EXPECT_EQ(config.codec, Codec::kZstd);
  EXPECT_FALSE(config.io_uring);
  EXPECT_EQ(config.redo_workers, 5);
  EXPECT_EQ(config.open_layer_bytes, 2 << 20);
}

TEST(Config, ADiskLimitNeedsABucketAndSomeRoom) {
  const std::string bucket = "[remote]\nurl = 's3://b/p'\nlag = '2s'\n";
  const Config config = load("disk_limit = '1GB'\n" + bucket);
  EXPECT_EQ(config.disk_limit_bytes, 1 << 30);
  EXPECT_EQ(config.upload_lag, std::chrono::seconds(2));
  EXPECT_THAT([] { load("disk_limit = '1GB'\n"); }, FailsWith("needs a bucket"));
  EXPECT_THAT([&] { load(bucket, {"disk_limit=1MB"}); }, FailsWith("less than 16MB"));
  EXPECT_THAT([&] { load(bucket, {"remote.lag=0"}); }, FailsWith("not between"));
}

std::string hint_for(const std::string& file) {
  try {
    load(file);
  } catch (const Error& error) {
    return error.hint();
  }
  return "";
}

TEST(Config, MistakesGetTheNearestRightName) {
  for (const auto& [file, meant] :
       std::map<std::string, std::string>{{"[io]\nurnig = true", "io.uring"},
                                          {"uring = true", "io.uring"},
                                          {"io_uring = true", "io.uring"},
                                          {"Memory-Limit = '1GB'", "memory_limit"},
                                          {"[remote]\ndisk_limit = '1GB'", "disk_limit"},
                                          {"[remtoe]\nurl = 's3://b'", "remote.url"},
                                          {"[metrics]\nlisen = 'h:1'", "metrics.listen"},
                                          {"store.compression = 'zstf'", "zstd"},
                                          {"io.direct = 'flase'", "false"}}) {
    EXPECT_THAT(hint_for(file), "Did you mean \"" + meant + "\"?") << file;
  }

  EXPECT_THAT(hint_for("frobnication = 1"), testing::StartsWith("The choices are"));
  EXPECT_THAT(hint_for("memory_limit = 10GB"), testing::HasSubstr("in quotes"));
}

TEST(Config, TheSystemsStoreIsSetUpInEtc) {
  EXPECT_EQ(Config::files(kSystemHome).front(), "/etc/varve/varve.toml");
  EXPECT_THAT(Config::files("/srv/store"), testing::ElementsAre("/srv/store/varve.toml"));
}

TEST(Config, MistakesNameTheirLine) {
  EXPECT_THAT([] { load("\n[io]\nurnig = true\n"); }, FailsWith(":3: there is no setting"));
  EXPECT_THAT([] { load("redo.workers = 0\n"); }, FailsWith(":1: redo.workers: \"0\" is not"));
  EXPECT_THAT([] { load("\nio.uring = \n"); }, FailsWith("varve.toml:2:"));
}

}  // namespace
}  // namespace varve::daemon
