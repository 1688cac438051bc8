#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <unistd.h>

#include <deque>

#include "common/bytes.h"
#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/settings.h"
#include "sidecar/client/temporary_branch.h"
#include "sidecar/compute/containment.h"
#include "sidecar/compute/launch.h"
#include "sidecar/compute/provision.h"
#include "sidecar/compute/recovery.h"
#include "sidecar/compute/settings.h"
#include "sidecar/control/host/operations.h"
#include "sidecar/io/process.h"
#include "sidecar/wal/control_file.h"

namespace varve::control::host {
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
    progress_(done_bytes_ += pages.size(), total_bytes_);
  }

  const Client& client_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::GetPageRequest, v1::GetPageResponse>> stream_;
  v1::GetPageRequest request_;
  std::deque<Batch> asked_;
  Reporter::Progress progress_ = client_.reporter().copying();
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_;
};

void fill_stubs(const Client& client, const BranchRef& ref, const fs::path& directory) {
  StubFiller filler(client, ref, client.describe(ref).logical_bytes());
  for (const FoundRelationFile& file : find_relation_files(directory)) {
    if (file.has_history()) filler.fill(directory / file.path, file.id);
  }
  filler.finish();
}

// Redo leaves them stale.
void set_checksums(const fs::path& bindir, const fs::path& directory) {
  for (const char* action : {"--disable", "--enable"}) {
    io::run_checked({bindir / "pg_checksums", action, "--no-sync", directory});
  }
}

void sync_filesystem(const fs::path& directory) {
  if (::syncfs(PlainFile(directory, O_RDONLY).fd()) != 0)
    throw Error::system("could not sync \"{}\"", directory.native());
}

void move_tablespaces(const fs::path& directory, const fs::path& target) {
  for (const auto& entry : std::vector(fs::directory_iterator(directory / "pg_tblspc"), {})) {
    const fs::path location = target / entry.path().filename();
    make_private_directories(target);
    fs::create_directory(location, entry);
    // Without the stubs' holes, but these are about to be filled.
    fs::copy(entry, location, fs::copy_options::recursive);
    fs::remove_all(entry);
    fs::create_directory_symlink(location, entry);
  }
}

// The library takes this from the control file, and stock Postgres does not.
void keep_room_for_prepared(compute::Words command, const wal::ControlFile& control,
                            const fs::path& directory) {
  const uint32_t needed = control.parameters.limits.prepared_transactions();
  command.insert(command.begin() + 1, {"-C", "max_prepared_transactions"});
  if (std::strtoul(io::run(command).output.c_str(), nullptr, 10) >= needed) return;
  change_settings(directory / kAutoSettingsFile,
                  {{"max_prepared_transactions", std::to_string(needed)}});
}

// Without varve's library, nothing keeps their workers from acting as the original's do.
bool leave_out_if_active(const Client& client, const std::string& library) {
  constexpr auto kActive =
      std::to_array<std::string_view>({"bdr", "pg_cron", "pg_later", "pg_net", "pg_task",
                                       "pgactive", "pglogical", "repmgr", "spock"});
  const std::string name = fs::path(absl::StrReplaceAll(library, {{"\"", ""}})).stem();
  if (std::ranges::count(kActive, name) == 0) return false;
  client.notice("{} would act on the outside, so it is left out of shared_preload_libraries.",
                name);
  return true;
}

void forget_varve(const Client& client, const compute::Words& command,
                  const wal::ControlFile& control, const compute::ComputeDirectory& directory) {
  // Until now, the guard has kept Postgres from starting on a half-made copy.
  sync_filesystem(directory.path());
  compute::remove_our_settings(directory);
  fs::remove_all(directory.path() / kComputeFolder);
  fs::remove(directory.log_file());
  fs::remove(directory.path() / "postmaster.opts");
  if (compute::Words libraries = compute::preloaded_libraries(command).value_or(compute::Words());
      std::erase_if(libraries, compute::is_our_library) +
          std::erase_if(libraries, std::bind_front(leave_out_if_active, std::cref(client))) >
      0) {
    change_settings(directory.path() / kAutoSettingsFile,
                    {{"shared_preload_libraries", std::nullopt}});
    change_settings(directory.path() / "postgresql.conf",
                    {{"shared_preload_libraries", absl::StrJoin(libraries, ",")}});
  }
  keep_room_for_prepared(command, control, directory.path());
  // It may have been off, which only a compute can afford.
  for (const char* file : {"postgresql.conf", kAutoSettingsFile}) {
    change_settings(directory.path() / file, {{"full_page_writes", std::nullopt},
                                              {kAllowedWorkersSetting, std::nullopt},
                                              {kForeignWritesSetting, std::nullopt}});
  }
  sync_filesystem(directory.path());
}

void write_cluster(const Client& client, const BranchRef& ref,
                   const compute::ComputeDirectory& directory, const fs::path& tablespaces) {
  const v1::BranchStatus branch = client.describe(ref);
  const fs::path bindir = compute::bindir_for(client, ref);
  const compute::Words plain_command{bindir / "postgres", "-D", directory.path()};
  const compute::LaidSkeleton laid =
      compute::lay_skeleton(client, ref, directory, compute::Purpose::kPrimary);
  compute::write_settings(client, ref, directory, compute::free_port());
  const auto control = wal::ControlFile::parse(
      read_file(directory.path() / kControlFile).value_or(""), branch.pg_major());
  compute::Words command = plain_command;
  compute::keep_library_loaded(directory, command);
  if (laid.foreign) compute::admit_caller(command);
  compute::disown_subscriptions(client, ref, command);
  compute::replay_wal(client, ref, directory);
  if (!tablespaces.empty()) move_tablespaces(directory.path(), tablespaces);
  fill_stubs(client, ref, directory.path());
  if (control.data_checksums) set_checksums(bindir, directory.path());
  if (fs::exists(tablespaces)) sync_filesystem(tablespaces);
  forget_varve(client, plain_command, control, directory);
}

// A directory that was missing or empty.
class Output {
 public:
  explicit Output(const std::string& path)
      : directory_(path), existed_(fs::exists(directory_.path())) {
    if (!existed_ || (fs::is_directory(directory_.path()) && fs::is_empty(directory_.path())))
      return;
    throw Error(Code::kRefused, "\"{}\" is not an empty directory", directory_.path().native())
        .with_hint("Name one that is empty, or does not exist.");
  }

  const compute::ComputeDirectory& directory() const { return directory_; }

  void discard() const {
    if (!fs::exists(directory_.path())) return;
    compute::stop_server(directory_, true);
    directory_.clear();
    if (!existed_) fs::remove(directory_.path());
  }

 private:
  compute::ComputeDirectory directory_;
  bool existed_;
};

}  // namespace

Lsn write_export(const Client& client, const Moment& moment, const std::string& path,
                 const std::string& tablespaces) {
  compute::refuse_root();
  const Output cluster(path);
  const compute::ComputeDirectory& directory = cluster.directory();
  const auto outside = tablespaces.empty() ? std::nullopt : std::optional(Output(tablespaces));
  const TemporaryBranch branch(client, moment.ref, moment.point.value_or(HeadPoint{}));
  try {
    write_cluster(client, branch.ref(), directory, outside ? outside->directory().path() : "");
  } catch (const std::exception&) {
    cluster.discard();
    if (outside) outside->discard();
    throw;
  }
  return branch.fork();
}

void export_cluster(const Client& client, const Moment& moment, const std::string& path,
                    const std::string& tablespaces) {
  const Lsn lsn = write_export(client, moment, path, tablespaces);
  const compute::ComputeDirectory directory(path);
  compute::carry_containment(client, moment.ref, directory.path());
  client.notice("Any foreign servers in it lead where the original's do, and can be written.");
  if (tablespaces.empty() && !fs::is_empty(directory.path() / "pg_tblspc")) {
    client.notice("Its tablespaces lie inside it. For pg_upgrade, export with --tablespaces.");
  }
  client.notice("Exported {} as of {}. Start it with: {} -D {} start", moment.ref.text(), lsn,
                (compute::bindir_for(client, moment.ref) / "pg_ctl").native(),
                directory.path().native());
}

}  // namespace varve::control::host
