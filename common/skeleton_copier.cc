#include "common/skeleton_copier.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "common/bytes.h"
#include "common/claim_file.h"
#include "common/data_directory.h"
#include "common/posix.h"
#include "common/settings.h"

namespace varve {
namespace {

// File times are coarse, so a stamp this young may hide a later write.
constexpr time_t kStampSettlesSeconds = 2;

// Postgres needs these to exist, and rebuilds or discards what is in them.
constexpr auto kEmptied =
    std::to_array<std::string_view>({"pg_dynshmem", "pg_notify", "pg_serial", "pg_snapshots",
                                     "pg_stat", "pg_stat_tmp", "pg_subtrans"});
// These belong to one running server, or would change how the next one starts.
constexpr auto kLeftOut = std::to_array<std::string_view>(
    {kComputeFolder, kControlFile, "backup_label", "backup_label.old", "backup_manifest", "core",
     "current_logfiles", "logfile", "lost+found", "postmaster.opts", "postmaster.pid",
     "recovery.signal", "standby.signal", "tablespace_map"});

constexpr auto kPostgresOwn = std::to_array<std::string_view>(
    {"PG_VERSION", "base", "global", "pg_commit_ts", "pg_dynshmem", "pg_logical", "pg_multixact",
     "pg_notify", "pg_replslot", "pg_serial", "pg_snapshots", "pg_stat", "pg_stat_tmp",
     "pg_subtrans", "pg_tblspc", "pg_twophase", "pg_wal", "pg_xact"});

bool listed(const auto& list, std::string_view path) {
  return std::find(list.begin(), list.end(), path) != list.end();
}

bool is_left_out(std::string_view path, std::string_view name) {
  if (listed(kLeftOut, path) || name.starts_with("pgsql_tmp") || name.starts_with(".s.PGSQL") ||
      name.starts_with("pg_internal.init") || name.ends_with(".tmp") || name.ends_with(".log") ||
      is_set_aside_from_source(path)) {
    return true;
  }
  if (const auto relation = parse_relation_path(path)) return has_history(relation->file.fork);
  const bool in_database = path.size() > name.size() &&
                           parse_database_path(path.substr(0, path.size() - name.size() - 1));
  const bool temporary_relation = in_database && name.starts_with('t');
  return temporary_relation || (path.starts_with("pg_replslot/") && name.ends_with(".spill"));
}

std::string stamp_of(const struct stat& status) {
  return fmt::format("{}:{}:{}.{}", status.st_ino, status.st_size, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

}  // namespace

std::string hash_chunk(std::string_view data) {
  return std::string(bytes_of(XXH3_128bits(data.data(), data.size())));
}

bool belongs_in_skeleton(std::string_view path, bool is_directory, std::string_view log_directory) {
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = path.find('/', start);
    const std::string_view part = path.substr(0, end);
    if (part == log_directory || is_left_out(part, part.substr(start)) ||
        (part != path && listed(kEmptied, part))) {
      return false;
    }
  }
  return is_directory || !path.starts_with("pg_wal/") || path.ends_with(".history");
}

bool is_postgres_own(std::string_view path) {
  return listed(kPostgresOwn, path.substr(0, path.find('/')));
}

bool is_private_to_source(std::string_view path) {
  if (is_postgres_own(path) || is_main_settings_file(path) || path == kSourceSettingsFile)
    return false;
  // Other files may be an extension's data.
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(
      std::array{".conf", ".key", ".pem", "pgpass", "patroni"},
      [&](const char* sign) { return name.find(sign) != std::string_view::npos; });
}

bool is_set_aside_from_source(std::string_view path) {
  return path.ends_with(".conf.source") && path.find('/') == std::string_view::npos;
}

std::string file_stamp(const fs::path& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? stamp_of(status) : "";
}

SkeletonCopier::SkeletonCopier(fs::path data_directory, std::string log_directory)
    : root_(std::move(data_directory)), log_directory_(std::move(log_directory)) {}

void SkeletonCopier::copy(std::string_view control_file, const Sink& sink) {
  sink({.path = kControlFile, .hash = hash_chunk(control_file), .data = control_file});
  Copy copy{.is_of_source = fs::exists(root_ / kSourceSettingsFile)};
  copy_directory("", sink, copy);
  last_ = std::move(copy);
}

// Follows symbolic links, so that what they lead to comes back inside the directory.
void SkeletonCopier::copy_directory(const std::string& path, const Sink& sink, Copy& copy) const {
  std::vector<std::pair<std::string, fs::file_type>> children;
  const bool exists = list_directory(root_ / path, [&](const DirectoryEntry& entry) {
    std::string child = path.empty() ? "" : path + '/';
    child += entry.name;
    if (belongs_in_skeleton(child, entry.type == fs::file_type::directory, log_directory_))
      children.emplace_back(std::move(child), entry.type);
  });
  if (exists && !path.empty()) sink({.path = path, .directory = true});

  for (const auto& [child, type] : children) {
    if (type == fs::file_type::directory) {
      copy_directory(child, sink, copy);
    } else if (copy.is_of_source && is_main_settings_file(child)) {
      copy_text(child, settings_for_copies(read_file(root_ / child).value_or("")), sink);
    } else if (type == fs::file_type::regular &&
               !(copy.is_of_source && is_private_to_source(child))) {
      copy_file(child, sink, copy);
    }
  }
}

void SkeletonCopier::copy_text(const std::string& path, std::string_view text,
                               const Sink& sink) const {
  if (text.empty()) sink({.path = path});
  for (size_t at = 0; at < text.size(); at += kSkeletonChunkBytes) {
    const std::string_view data = text.substr(at, kSkeletonChunkBytes);
    sink({.path = path, .hash = hash_chunk(data), .data = data});
  }
}

void SkeletonCopier::copy_file(const std::string& path, const Sink& sink, Copy& copy) const {
  struct stat status {};
  if (::stat((root_ / path).c_str(), &status) != 0) {
    if (errno == ENOENT) return;
    throw Error::system("could not stat \"{}\"", path);
  }
  KnownFile known{stamp_of(status)};
  if (const auto old = last_.files.find(path);
      old != last_.files.end() && old->second.stamp == known.stamp) {
    known.hashes = old->second.hashes;
    for (const auto& hash : known.hashes) sink({.path = path, .hash = hash});
  } else {
    if (std::time(nullptr) - status.st_ctime <= kStampSettlesSeconds) known.stamp.clear();
    const auto file = PlainFile::open_if_exists(root_ / path, O_RDONLY);
    if (!file) return;
    std::string buffer(kSkeletonChunkBytes, '\0');
    for (size_t size = kSkeletonChunkBytes; size == kSkeletonChunkBytes;) {
      size = file->read_some(known.hashes.size() * kSkeletonChunkBytes, buffer);
      if (size == 0) break;
      const std::string_view data(buffer.data(), size);
      const std::string& hash = known.hashes.emplace_back(hash_chunk(data));
      sink({.path = path, .hash = hash, .data = last_.hashes.contains(hash) ? "" : data});
    }
  }
  if (known.hashes.empty()) sink({.path = path});
  copy.hashes.insert(known.hashes.begin(), known.hashes.end());
  copy.files.emplace(path, std::move(known));
}

}  // namespace varve
