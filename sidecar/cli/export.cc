#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <unistd.h>

#include <deque>

#include "common/bytes.h"
#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/settings.h"
#include "proto/convert.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/inheritance.h"
#include "sidecar/cli/launch.h"
#include "sidecar/cli/provision.h"
#include "sidecar/cli/recovery.h"
#include "sidecar/cli/temporary_branch.h"
#include "sidecar/cli/terminal.h"
#include "sidecar/io/process.h"
#include "sidecar/service/server.h"
#include "sidecar/wal/control_file.h"

namespace varve::cli {
namespace {

constexpr uint32_t kExportBatchPages = 128;
constexpr size_t kExportBatchesInFlight = 4;

// Turns stubs into files.
class StubFiller {
 public:
  StubFiller(const Client& client, const BranchRef& ref, uint64_t total_bytes)
      : client_(client), stream_(client.stub().GetPage(&context_)), total_bytes_(total_bytes) {
    proto::set_branch(*request_.mutable_branch(), ref);
  }

  void fill(const fs::path& path, const RelationFile& id) {
    const auto file = std::make_shared<PlainFile>(path, O_WRONLY);
    const uint32_t blocks = file->size() / kPageSize;
    for (uint32_t first = 0; first < blocks; first += kExportBatchPages) {
      if (asked_.size() == kExportBatchesInFlight) receive();
      request_.clear_pages();
      for (uint32_t block = first; block < std::min(blocks, first + kExportBatchPages); ++block) {
        proto::set_page(*request_.add_pages(), {id.file, id.segment * kPagesPerSegment + block});
      }
      stream_->Write(request_);
      asked_.push_back({file, first * kPageSize});
    }
  }

  void finish() {
    while (!asked_.empty()) receive();
    stream_->WritesDone();
    client_.check(stream_->Finish());
  }

 private:
  struct Batch {
    std::shared_ptr<PlainFile> file;
    uint64_t offset;
  };

  void receive() {
    v1::GetPageResponse response;
    if (!stream_->Read(&response)) {
      client_.check(stream_->Finish());
      throw Error(Code::kInternal, "the sidecar ended the call early");
    }
    const std::string pages = absl::StrJoin(response.pages(), "");
    asked_.front().file->write(asked_.front().offset, pages);
    asked_.pop_front();
    progress_.show(done_bytes_ += pages.size(), total_bytes_);
  }

  const Client& client_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::GetPageRequest, v1::GetPageResponse>> stream_;
  v1::GetPageRequest request_;
  std::deque<Batch> asked_;
  CopyProgress progress_;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_;
};

void fill_stubs(const Client& client, const BranchRef& ref, const fs::path& directory) {
  StubFiller filler(client, ref, client.describe(ref).logical_bytes());
  for (const FoundRelationFile& file : find_relation_files(directory)) {
    if (!file.unlogged && has_history(file.id.file.fork))
      filler.fill(directory / file.path, file.id);
  }
  filler.finish();
}

// Redo leaves them stale.
void set_checksums(const v1::BranchStatus& branch, const fs::path& directory) {
  const std::string control_file = read_file(directory / kControlFile).value_or("");
  if (!wal::ControlFile::parse(control_file, branch.pg_major()).data_checksums) return;
  for (const char* action : {"--disable", "--enable"}) {
    io::run_checked(
        {fs::path(branch.pg_bindir()) / "pg_checksums", action, "--no-sync", directory});
  }
}

void sync_filesystem(const fs::path& directory) {
  if (::syncfs(PlainFile(directory, O_RDONLY).fd()) != 0)
    throw Error::system("could not sync \"{}\"", directory.native());
}

void forget_varve(const Words& command, const ComputeDirectory& directory) {
  // Until now, the guard has kept Postgres from starting on a half-made copy.
  sync_filesystem(directory.path());
  remove_our_settings(directory);
  fs::remove_all(directory.path() / kComputeFolder);
  fs::remove(directory.log_file());
  fs::remove(directory.path() / "postmaster.opts");
  if (Words libraries = preloaded_libraries(command).value_or(Words());
      std::erase_if(libraries, is_our_library) > 0) {
    change_settings(directory.path() / kAutoSettingsFile,
                    {{"shared_preload_libraries", std::nullopt}});
    change_settings(directory.path() / "postgresql.conf",
                    {{"shared_preload_libraries", absl::StrJoin(libraries, ",")}});
  }
  // It may have been off, which only a compute can afford.
  for (const char* file : {"postgresql.conf", kAutoSettingsFile}) {
    change_settings(directory.path() / file, {{"full_page_writes", std::nullopt}});
  }
  sync_filesystem(directory.path());
}

void write_cluster(const Client& client, const BranchRef& ref, const ComputeDirectory& directory) {
  const v1::BranchStatus branch = client.describe(ref);
  const Words plain_command{fs::path(branch.pg_bindir()) / "postgres", "-D", directory.path()};
  const LaidSkeleton laid = lay_skeleton(client, ref, directory, Purpose::kPrimary);
  write_settings(client, ref, directory, free_port());
  Words command = plain_command;
  keep_library_loaded(command);
  if (laid.foreign) admit_caller(command);
  disown_subscriptions(client, ref, command);
  replay_wal(client, ref, directory);
  fill_stubs(client, ref, directory.path());
  set_checksums(branch, directory.path());
  forget_varve(plain_command, directory);
}

}  // namespace

void export_cluster(const Moment& moment, const std::string& path) {
  service::refuse_root();
  const ComputeDirectory directory(path);
  const bool existed = fs::exists(directory.path());
  if (existed && !(fs::is_directory(directory.path()) && fs::is_empty(directory.path()))) {
    throw Error(Code::kRefused, "\"{}\" is not an empty directory", directory.path().native())
        .with_hint("Name one that is empty, or does not exist.");
  }
  const Client client;
  const TemporaryBranch branch(client, moment.ref, moment.point.value_or(HeadPoint{}));
  try {
    write_cluster(client, branch.ref(), directory);
  } catch (const std::exception&) {
    if (fs::exists(directory.path())) {
      stop_server(directory, true);
      directory.clear();
      if (!existed) fs::remove(directory.path());
    }
    throw;
  }
  fmt::print(stderr, "Exported {} as of {}. Start it with: {} -D {} start\n", moment.ref.text(),
             branch.fork(), (fs::path(client.describe(moment.ref).pg_bindir()) / "pg_ctl").native(),
             directory.path().native());
}

}  // namespace varve::cli
