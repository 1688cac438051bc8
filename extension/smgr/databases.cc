#include "extension/smgr/databases.h"

#include <dirent.h>
#include <unistd.h>

#include "common/data_directory.h"
#include "extension/cache/hold.h"
#include "extension/cache/page_cache.h"
#include "extension/client/attachment.h"
#include "extension/pg/guard.h"
#include "extension/pg/patch.h"
#include "extension/smgr/locality.h"
#include "extension/smgr/stubs.h"

namespace varve::smgr {
namespace {

using cache::page_cache;

int (*next_mkdir)(const char*, mode_t) = nullptr;
int (*next_rmdir)(const char*) = nullptr;
DIR* (*next_opendir)(const char*) = nullptr;
ssize_t (*next_write)(int, const void*, size_t) = nullptr;

bool made_directory = false;
std::optional<DatabaseId> just_made;

// All that the source's pages hold beyond WAL, now that nobody is connected to it.
void copy_sequences(DatabaseId source, DatabaseId target) {
  PGAlignedBlock page;
  for (PageKey key : page_cache().pinned_pages(source)) {
    if (!page_cache().read(key, page.data)) continue;
    key.file.relation.database = target;
    page_cache().write(key, page.data, true);
  }
}

int on_mkdir(const char* path, mode_t mode) {
  const int result = next_mkdir(path, mode);
  if (result == 0) {
    just_made = parse_database_path(path);
    made_directory |= just_made.has_value();
    // The sidecar may have had pages there since a move that was cancelled.
    if (just_made) page_cache().forget(*just_made);
  }
  return result;
}

// Only a copy lists one database's directory while another that it has just made is still empty.
DIR* on_opendir(const char* path) {
  const auto target = std::exchange(just_made, std::nullopt);
  const auto source = target ? parse_database_path(path) : std::nullopt;
  if (target && source && source != target) {
    pg::guard([&] {
      if (std::filesystem::is_empty(database_path(*target))) copy_sequences(*source, *target);
    });
  }
  return next_opendir(path);
}

int on_rmdir(const char* path) {
  const int result = next_rmdir(path);
  if (const auto database = parse_database_path(path); database && result == 0) {
    page_cache().forget(*database);
    locality_changed();
  }
  return result;
}

// Keeps a copied stub's holes, which would otherwise become real zeros.
ssize_t on_write(int fd, const void* data, size_t size) {
  if (*my_wait_event_info != WAIT_EVENT_COPY_FILE_WRITE || client::is_plain() ||
      !all_zero({static_cast<const char*>(data), size})) {
    return next_write(fd, data, size);
  }
  const off_t end = ::lseek(fd, static_cast<off_t>(size), SEEK_CUR);
  return end >= 0 && ::ftruncate(fd, end) == 0 ? static_cast<ssize_t>(size) : -1;
}

}  // namespace

void watch_database_directories() {
  next_mkdir = pg::intercept("mkdir", on_mkdir);
  next_rmdir = pg::intercept("rmdir", on_rmdir);
  next_opendir = pg::intercept("opendir", on_opendir);
  next_write = pg::intercept("write", on_write);
}

void before_commit() {
  if (!made_directory) return;
  if (!client::is_plain()) page_cache().raise_min_lsn(cache::flush_wal());
  locality_changed();
}

void after_transaction() {
  made_directory = false;
  just_made.reset();
}

}  // namespace varve::smgr
