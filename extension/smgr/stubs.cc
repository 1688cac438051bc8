#include "extension/smgr/stubs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/posix.h"
#include "extension/pg/postgres.h"

extern "C" {
#include <catalog/catversion.h>
#include <catalog/pg_tablespace_d.h>
}

namespace varve::smgr {
namespace {

uint32_t last_segment(uint32_t blocks) { return blocks == 0 ? 0 : (blocks - 1) / kPagesPerSegment; }

// The forks that should be there.
class WantedStubs {
 public:
  struct Stub {
    ForkId file;
    uint32_t blocks;
    bool is_settled = false;
  };

  explicit WantedStubs(std::span<const ForkSize> sizes) {
    stubs_.reserve(sizes.size());
    for (const auto& [file, blocks] : sizes) stubs_.push_back({file, blocks});
    if (!std::ranges::is_sorted(stubs_, {}, &Stub::file))
      std::ranges::sort(stubs_, {}, &Stub::file);
  }

  Stub* find(const ForkId& file) {
    // Files come in order, so it is mostly the next.
    if (next_ >= stubs_.size() || stubs_[next_].file != file)
      next_ = std::ranges::lower_bound(stubs_, file, {}, &Stub::file) - stubs_.begin();
    return next_ < stubs_.size() && stubs_[next_].file == file ? &stubs_[next_++] : nullptr;
  }
  const std::vector<Stub>& all() const { return stubs_; }

 private:
  std::vector<Stub> stubs_;
  size_t next_ = 0;
};

void size_segment(const ForkId& file, uint32_t segment, uint32_t blocks) {
  const uint64_t size = std::min(blocks - segment * kPagesPerSegment, kPagesPerSegment) * kPageSize;
  const std::string path = fork_path(file, segment);
  // A bulk load comes here for each page, and one system call is enough.
  if (::truncate(path.c_str(), static_cast<off_t>(size)) == 0) return;
  const PlainFile stub(path, O_WRONLY | O_CREAT);
  if (stub.size() != size) stub.resize(size);
}

}  // namespace

std::string database_path(DatabaseId database) {
  if (database.tablespace == GLOBALTABLESPACE_OID) return "global";
  if (database.tablespace == DEFAULTTABLESPACE_OID) return fmt::format("base/{}", database.oid);
  return fmt::format("pg_tblspc/{}/{}/{}", database.tablespace, TABLESPACE_VERSION_DIRECTORY,
                     database.oid);
}

std::string fork_path(const ForkId& file, uint32_t segment) {
  std::string path =
      fmt::format("{}/{}", database_path(file.relation.database), file.relation.number);
  if (file.fork != Fork::kMain) path += fmt::format("_{}", forkNames[static_cast<int>(file.fork)]);
  if (segment != 0) path += fmt::format(".{}", segment);
  return path;
}

// Nothing is synced: every start sizes the stubs anew.
void grow_stub(const ForkId& file, uint32_t old_blocks, uint32_t blocks) {
  for (uint32_t segment = old_blocks / kPagesPerSegment; segment <= last_segment(blocks);
       ++segment) {
    size_segment(file, segment, blocks);
  }
}

void hollow_out(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || status.st_blocks == 0 || status.st_size == 0) return;
  const auto file = PlainFile::open_if_exists(path, O_WRONLY);
  // A filesystem without holes only fails to save the space.
  if (file &&
      ::fallocate(file->fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, status.st_size) != 0 &&
      errno != EOPNOTSUPP) {
    throw Error::system("could not free the space of \"{}\"", path);
  }
}

FoundStubs find_stubs() {
  FoundStubs found{find_relation_files(".")};
  found.sizes_bytes.reserve(found.files.size());
  // Each from its directory, which spares the kernel the rest of the path.
  std::optional<DatabaseId> database;
  UniqueFd directory;
  for (const FoundRelationFile& file : found.files) {
    const size_t slash = file.path.rfind('/');
    if (std::exchange(database, file.id.file.relation.database) != file.id.file.relation.database)
      directory = UniqueFd(::open(file.path.substr(0, slash).c_str(), O_PATH | O_CLOEXEC));
    struct stat status {};
    const bool is_hollow = file.has_history() &&
                           ::fstatat(directory.get(), &file.path[slash + 1], &status, 0) == 0 &&
                           S_ISREG(status.st_mode) && status.st_blocks == 0;
    found.sizes_bytes.push_back(is_hollow ? std::optional<uint64_t>(status.st_size) : std::nullopt);
  }
  return found;
}

void lay_stubs(const FoundStubs& found, std::span<const ForkSize> sizes, bool keep_unlogged) {
  WantedStubs wanted(sizes);
  for (size_t i = 0; i < found.files.size(); ++i) {
    const auto& [id, unlogged, path] = found.files[i];
    const std::optional<uint64_t> size_bytes = found.sizes_bytes[i];
    bool keep = false;
    if (unlogged) {
      keep = keep_unlogged || id.file.fork == Fork::kInit;
      for (const Fork fork : {Fork::kMain, Fork::kVisibility}) {
        if (auto* stub = wanted.find({id.file.relation, fork})) stub->is_settled = true;
      }
    } else if (id.file.fork == Fork::kFreeSpace) {
      keep = wanted.find({id.file.relation, Fork::kMain}) != nullptr;
    } else if (auto* stub = wanted.find(id.file)) {
      keep = id.segment <= last_segment(stub->blocks);
      if (keep && last_segment(stub->blocks) == 0)
        stub->is_settled = size_bytes == uint64_t{stub->blocks} * kPageSize;
      if (keep && !size_bytes) hollow_out(path);  // A crash may have cut a move short.
    }
    if (!keep) fs::remove(path);
  }

  // A cancelled move of a database removes its copy's directory, and logs nothing of that.
  std::map<DatabaseId, bool> has_directory;
  for (const auto& [file, blocks, is_settled] : wanted.all()) {
    if (is_settled) continue;
    const DatabaseId database = file.relation.database;
    if (!has_directory.contains(database))
      has_directory[database] = fs::exists(database_path(database));
    if (has_directory[database]) grow_stub(file, 0, blocks);
  }
}

}  // namespace varve::smgr
