#include "sidecar/tenant/reconcile.h"

#include "common/branch_ref.h"
#include "sidecar/branch/skeletons.h"
#include "sidecar/io/logging.h"
#include "sidecar/metadata/files.h"
#include "sidecar/tenant/damage.h"
#include "sidecar/wal/log.h"

namespace varve::tenant {
namespace {

using Change = remote::Folder::Change;

// After a long outage of the bucket, the rest would hold up the tenant's opening.
constexpr int kMostFlushedLogsRead = 32;

std::optional<Lsn> first_lsn_of(const io::Path& name) {
  return wal::Log::first_lsn_in(name.filename().native());
}

// Compares one branch's folder with the last root. Most differences are work that was done since.
class Audit {
 public:
  Audit(remote::Folder& folder, const io::Path& directory, const remote::Root& root,
        const std::string& id)
      : folder_(folder), directory_(directory), root_(root), branch_(branch_path(id)) {
    // A root's files are sorted.
    const auto& files = root.files();
    auto file = std::partition_point(files.begin(), files.end(), [&](const auto& each) {
      return each.path() < (branch_ / "").native();
    });
    for (; file != files.end() && remote::is_within(file->path(), branch_.native()); ++file) {
      published_[file->path()] = &*file;
      last_published_log_ =
          std::max(last_published_log_, first_lsn_of(file->path()).value_or(Lsn{}));
    }
  }

  // Throws unless the branch, with what the bucket can make good, is at least what the bucket has.
  void run() {
    if (published_.empty()) return;
    for (const char* name : {kWalFolder, kSkeletonsFolder, store::kLayerFolder}) {
      if (!folder_.is_directory(directory_ / branch_ / name))
        folder_.make_directory(directory_ / branch_ / name);
    }
    bool has_changed = false;
    for (const auto& [name, file] : published_) {
      Change change = Change::kAltered;
      damage_in([&, record = file] { change = folder_.change_since(*record); });
      has_changed |= change != Change::kNone;
      if (change != Change::kNone && is_final(name)) make_good(*file, change);
    }
    const auto logs = wal::Log::files_in(folder_, directory_ / branch_ / kWalFolder);
    if (has_changed || logs.upper_bound(last_published_log_) != logs.end())
      check_that_it_opens(logs);
  }

 private:
  // Whether the bucket's copy is all that the file can ever have been.
  bool is_final(const io::Path& name) const {
    const remote::Role role = role_of(name);
    return role == remote::Role::kIndexed || role == remote::Role::kBulk ||
           (role == remote::Role::kLog && first_lsn_of(name) < last_published_log_);
  }

  // One that is gone was most likely deleted on purpose, and then it will be again.
  void make_good(const remote::FileRecord& file, Change change) {
    if (change == Change::kAltered) {
      const std::string problem = damage_in([&] { check_altered(file.path()); });
      if (problem.empty()) return;
      log::error("{}; the bucket keeps its copy", problem);
    }
    folder_.fall_back_on(file);
  }

  void check_altered(const io::Path& name) const {
    const io::Path path = directory_ / name;
    if (role_of(name) == remote::Role::kBulk) return branch::Skeletons::check(folder_, path);
    if (role_of(name) != remote::Role::kLog)
      io::throw_damaged(path.native(), "it is not as it was uploaded");
    // Only sealing alters a finished one, and no gap follows a file that is yet to be sealed.
    check_log_reaches(path, first_lsn_of(published_.upper_bound(name)->first).value_or(Lsn{}));
  }

  void check_log_reaches(const io::Path& path, Lsn next) const {
    if (const Lsn end = wal::check_log_file(folder_, path, next); end < next)
      io::throw_damaged(path.native(), fmt::format("the WAL after it, at {}, is missing", end));
  }

  void check_that_it_opens(const std::map<Lsn, io::Path>& logs) const {
    const io::Path folder = directory_ / branch_;
    kPrimaryFile.read(folder_, folder);
    const store::Manifest manifest = store::read_manifest(folder_, folder);
    for (const std::string& layer : manifest.layers())
      folder_.open(folder / store::kLayerFolder / layer);

    // GC spares the WAL that the bucket lacks, so that has no gap.
    const auto found = root_.uploaded_lsns().find(branch_);
    const Lsn uploaded = std::max(last_published_log_,
                                  Lsn{found == root_.uploaded_lsns().end() ? 0 : found->second});
    auto each = logs.lower_bound(last_published_log_);
    if (each == logs.end() || each->first > uploaded) lacks_wal();
    const Lsn flushed{manifest.flushed_lsn()};
    for (int count = 0; std::next(each) != logs.end(); ++each, ++count) {
      const Lsn next = std::next(each)->first;
      if (next > uploaded && (count < kMostFlushedLogsRead || next > flushed))
        check_log_reaches(each->second, next);
    }
    if (wal::check_log_file(folder_, each->second, Lsn::max()) < std::max(flushed, uploaded))
      lacks_wal();
  }

  [[noreturn]] void lacks_wal() const {
    throw Error(Code::kDamaged, "\"{}\" has lost WAL",
                (directory_ / branch_ / kWalFolder).native());
  }

  remote::Folder& folder_;
  const io::Path& directory_;
  const remote::Root& root_;
  io::Path branch_;
  std::map<std::string, const remote::FileRecord*> published_;
  Lsn last_published_log_;
};

// A later format is no loss: it is refused when it is opened.
std::string loss_in(const std::function<void()>& check) {
  try {
    return damage_in(check);
  } catch (const Error& error) {
    if (error.code() != Code::kRefused) throw;
    return "";
  }
}

}  // namespace

bool is_followed(io::Disk& disk, const io::Path& directory) {
  try {
    const CatalogRecord catalog = kCatalogFile.read(disk, directory);
    return std::ranges::any_of(catalog.branches(), [&](const BranchRecord& each) {
      return each.name() == kMainBranch &&
             kPrimaryFile.read(disk, directory / branch_path(each.id())).writer() ==
                 WRITER_FOLLOWER;
    });
  } catch (const Error&) {
    return false;
  }
}

void reconcile(remote::Mirror& mirror, const io::Path& directory) {
  remote::Folder& folder = mirror.folder();
  // Without these two, the tenant does not open, and so uploads nothing.
  kTenantFile.read(folder, directory);
  const CatalogRecord catalog = kCatalogFile.read(folder, directory);

  const remote::Root root = mirror.last_root();
  const auto guard = [&](const std::string& name, const std::function<void()>& check) {
    const std::string problem = loss_in(check);
    if (problem.empty()) return;
    log::error("{}; the bucket keeps what it has of \"{}\"", problem, (directory / name).native());
    folder.freeze(name, root);
  };
  if (folder.has(directory / kSourceFile.name) || is_followed(folder, directory))
    guard(kSourceFile.name, [&] { kSourceFile.read(folder, directory); });
  for (const BranchRecord& each : catalog.branches())
    guard(branch_path(each.id()), [&] { Audit(folder, directory, root, each.id()).run(); });
}

void require_no_loss(remote::Mirror& mirror, const io::Path& directory,
                     const std::string& branch_id) {
  if (!mirror.folder().is_frozen(branch_path(branch_id))) return;
  const std::string problem =
      loss_in([&] { Audit(mirror.folder(), directory, mirror.last_root(), branch_id).run(); });
  if (problem.empty()) return mirror.folder().thaw(branch_path(branch_id));
  throw Error(Code::kDamaged, "{}", problem)
      .with_hint(
          "Try \"varve verify\". \"varve tenant load --take-over\" on a new sidecar has what was "
          "uploaded.");
}

}  // namespace varve::tenant
