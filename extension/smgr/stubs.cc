#include "extension/smgr/stubs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/data_directory.h"
#include "common/posix.h"
#include "extension/pg/postgres.h"

extern "C" {
#include <catalog/catversion.h>
#include <catalog/pg_tablespace_d.h>
}

namespace varve::smgr {
namespace {

uint32_t last_segment(uint32_t blocks) { return blocks == 0 ? 0 : (blocks - 1) / kPagesPerSegment; }

bool is_stub_of(const std::string& path, uint32_t blocks) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_blocks == 0 &&
         static_cast<uint64_t>(status.st_size) == uint64_t{blocks} * kPageSize;
}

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

void lay_stubs(std::span<const ForkSize> sizes, bool keep_unlogged) {
  struct Stub {
    uint32_t blocks;
    bool is_right = false;
  };
  std::map<ForkId, Stub> wanted;
  for (const auto& [file, blocks] : sizes) wanted.emplace_hint(wanted.end(), file, Stub{blocks});

  for (const auto& [id, path, unlogged] : find_relation_files(".")) {
    bool keep = false;
    if (unlogged) {
      keep = keep_unlogged || id.file.fork == Fork::kInit;
      wanted.erase({id.file.relation, Fork::kMain});
      wanted.erase({id.file.relation, Fork::kVisibility});
    } else if (id.file.fork == Fork::kFreeSpace) {
      keep = wanted.contains({id.file.relation, Fork::kMain});
    } else if (const auto found = wanted.find(id.file); found != wanted.end()) {
      auto& [blocks, is_right] = found->second;
      keep = id.segment <= last_segment(blocks);
      if (keep && last_segment(blocks) == 0) is_right = is_stub_of(path, blocks);
      if (keep && !is_right) hollow_out(path);  // A crash may have cut a move short.
    }
    if (!keep) fs::remove(path);
  }

  // A cancelled move of a database removes its copy's directory, and logs nothing of that.
  std::map<DatabaseId, bool> has_directory;
  for (const auto& [file, stub] : wanted) {
    const DatabaseId database = file.relation.database;
    if (!has_directory.contains(database))
      has_directory[database] = fs::exists(database_path(database));
    if (!stub.is_right && has_directory[database]) grow_stub(file, 0, stub.blocks);
  }
}

}  // namespace varve::smgr
