#include "extension/start/directory_sync.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/posix.h"
#include "extension/client/attachment.h"
#include "extension/pg/guard.h"
#include "extension/pg/patch.h"

namespace varve::start {
namespace {

int (*next_syncfs)(int) = nullptr;

// Recovery sizes the stubs, empties unlogged relations, and bears any free space map.
bool is_expendable(const fs::path& path) {
  if (const auto relation = parse_relation_path(path.native()))
    return relation->file.fork != Fork::kInit;
  return path == kCacheFile || path == kHotPagesFile ||
         (path.parent_path() == "pg_wal" && !path.has_extension() &&
          parse_wal_segment_name(path.filename().native(), wal_segment_size));
}

void find_files(const fs::path& folder, std::vector<fs::path>& found) {
  for (const auto& entry : fs::directory_iterator(folder.empty() ? "." : folder,
                                                  fs::directory_options::skip_permission_denied)) {
    const fs::path path = folder / entry.path().filename();
    if (is_expendable(path) || (entry.is_symlink() && folder != "pg_tblspc" && path != "pg_wal"))
      continue;
    if (entry.is_directory()) find_files(path, found);
    if (entry.is_directory() || entry.is_regular_file()) found.push_back(path);
  }
}

// All writes are begun first, so that one commit of the filesystem's journal covers them.
void sync_directory() {
  std::vector<fs::path> paths{"."};
  find_files("", paths);
  for (const bool waits : {false, true}) {
    for (const fs::path& path : paths) {
      // As in Postgres, what we cannot open is not ours.
      const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
      if (file && !waits) ::sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      if (file && waits && ::fsync(file.get()) != 0)
        throw Error::system("could not sync \"{}\"", path.native());
    }
  }
}

// It is called for each tablespace too.
int on_syncfs(int fd) {
  static bool has_synced = false;
  if (client::is_plain()) return next_syncfs(fd);
  if (!std::exchange(has_synced, true)) pg::guard(sync_directory);
  return 0;
}

}  // namespace

void narrow_directory_sync() { next_syncfs = pg::intercept("syncfs", on_syncfs); }

}  // namespace varve::start
