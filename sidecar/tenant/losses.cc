#include "sidecar/tenant/losses.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/reserve.h"
#include "sidecar/tenant/catalog.h"
#include "sidecar/tenant/metadata.h"
#include "sidecar/tenant/skeletons.h"
#include "sidecar/wal/log.h"

namespace varve::tenant {
namespace {

using Change = remote::Folder::Change;

class Audit {
 public:
  Audit(remote::Folder& folder, io::Path directory, remote::Root root)
      : folder_(folder),
        directory_(std::move(directory)),
        root_(std::move(root)),
        catalog_(kCatalogFile.read(folder_, directory_)) {}

  void run() {
    for (const std::string& name : root_.directories()) {
      if (is_wanted(name) && !folder_.is_directory(directory_ / name))
        folder_.make_directory(directory_ / name);
    }
    // Backwards, so that a log file's successors are back before it is judged.
    for (int index = root_.files_size() - 1; index >= 0; --index) {
      const remote::FileRecord& file = root_.files(index);
      const Change change = is_wanted(file.path()) ? folder_.change_since(file) : Change::kNone;
      if (change == Change::kGone) see_to_gone(index);
      if (change == Change::kAltered) see_to_altered(index);
    }
  }

 private:
  bool is_wanted(const io::Path& name) const {
    const std::string id = branch_id_in(name);
    return id.empty() || catalog_.with_id(id) != nullptr;
  }

  // Whether the bucket's copy is all that the file can ever have been.
  bool is_final(int index) const {
    const io::Path name = root_.files(index).path();
    const remote::Role role = role_of(name);
    if (role != remote::Role::kLog)
      return role == remote::Role::kIndexed || role == remote::Role::kBulk;
    return index + 1 < root_.files_size() &&
           io::Path(root_.files(index + 1).path()).parent_path() == name.parent_path();
  }

  // Where the next log file on the disk begins; Lsn::max() if there is none.
  Lsn next_log_after(const io::Path& name) const {
    for (const std::string& each : folder_.list(directory_ / name.parent_path())) {
      if (const auto first = wal::Log::first_lsn_in(each); first && each > name.filename().native())
        return *first;
    }
    return Lsn::max();
  }

  // How far the bucket's copy of a log file goes, at least. Only sealing alters a finished one, and
  // no gap follows a file that is yet to be sealed.
  Lsn uploaded_end_of(int index) const {
    if (is_final(index)) {
      const io::Path next = root_.files(index + 1).path();
      return wal::Log::first_lsn_in(next.filename().native()).value_or(Lsn{});
    }
    const auto found =
        root_.uploaded_lsns().find(branch_path(branch_id_in(root_.files(index).path())));
    return found == root_.uploaded_lsns().end() ? Lsn{} : Lsn{found->second};
  }

  // Most likely it was deleted on purpose, and then it will be again.
  void see_to_gone(int index) {
    const remote::FileRecord& file = root_.files(index);
    const io::Path name = file.path();

    if (is_final(index) ||
        (role_of(name) == remote::Role::kLog && next_log_after(name) != Lsn::max())) {
      const io::Reserve room;
      folder_.fall_back_on(file);
    } else if (name != kSourceFile.name) {
      log::error("\"{}\" is missing; the bucket keeps its copy", (directory_ / name).native());
      folder_.keep_published(file);
    }
  }

  void see_to_altered(int index) {
    const remote::FileRecord& file = root_.files(index);
    try {
      return check(index);
    } catch (const Error& error) {
      if (error.code() == Code::kRefused) return;  // A later format.
      if (error.code() != Code::kDamaged) throw;
      log::error("{}; the bucket keeps its copy", error.what());
    }
    if (is_final(index)) return folder_.fall_back_on(file);
    folder_.keep_published(file);
  }

  void check(int index) const {
    const io::Path name = root_.files(index).path();
    const io::Path path = directory_ / name;
    switch (role_of(name)) {
      case remote::Role::kLog:
        if (wal::check_log_file(folder_, path, next_log_after(name)) < uploaded_end_of(index))
          io::throw_damaged(path.native(), "it has been cut short");
        break;
      case remote::Role::kIndexed:
        io::throw_damaged(path.native(), "it is not as it was uploaded");
      case remote::Role::kBulk:
        Skeletons::check(folder_, path);
        break;
      case remote::Role::kManifest:
        store::read_manifest(folder_, path.parent_path());
        break;
      case remote::Role::kClaim:
        kPrimaryFile.read(folder_, path.parent_path());
        break;
      case remote::Role::kDocument:
        // Without the others, the tenant does not open.
        if (name == kSourceFile.name) kSourceFile.read(folder_, directory_);
    }
  }

  remote::Folder& folder_;
  io::Path directory_;
  remote::Root root_;
  Catalog catalog_;
};

}  // namespace

void contain_losses(remote::Mirror& mirror, const io::Path& directory) {
  kTenantFile.read(mirror.disk(), directory);
  Audit(mirror.folder(), directory, mirror.last_root()).run();
}

}  // namespace varve::tenant
