#include "common/data_directory.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <set>

#include "common/error.h"
#include "common/posix.h"

namespace varve {
namespace {

constexpr uint32_t kDefaultTablespace = 1663;
constexpr uint32_t kGlobalTablespace = 1664;

bool eat(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool eat_number(std::string_view& text, uint32_t& number, int base = 10) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

// A tablespace may be shared with clusters of other versions. A running server drops directories.
void find_in(const fs::path& root, const std::string& directory, const std::string& version_prefix,
             std::deque<FoundRelationFile>& found) {
  list_directory(root / directory, [&](const DirectoryEntry& entry) {
    std::string path = directory + '/';
    path += entry.name;
    if (entry.type == fs::file_type::directory) {
      if (!entry.name.starts_with("PG_") || entry.name.starts_with(version_prefix))
        find_in(root, path, version_prefix, found);
    } else if (const auto id = parse_relation_path(path)) {
      found.push_back({.id = *id, .path = std::move(path)});
    }
  });
}

// A start waits for this, so each path is moved only once.
std::vector<FoundRelationFile> sorted_by_id(std::deque<FoundRelationFile> files) {
  std::vector<std::pair<RelationFile, uint32_t>> order;
  order.reserve(files.size());
  for (const FoundRelationFile& file : files) order.emplace_back(file.id, order.size());
  std::ranges::sort(order, [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<FoundRelationFile> sorted;
  sorted.reserve(files.size());
  for (const auto& [id, index] : order) sorted.push_back(std::move(files[index]));
  return sorted;
}

}  // namespace

std::optional<DatabaseId> parse_database_path(std::string_view path) {
  if (path == "global") return DatabaseId{kGlobalTablespace, 0};
  DatabaseId database{kDefaultTablespace, 0};
  if (eat(path, "pg_tblspc/")) {
    if (!eat_number(path, database.tablespace) || !eat(path, "/PG_")) return std::nullopt;
    const size_t slash = path.find('/');
    if (slash == std::string_view::npos) return std::nullopt;
    path.remove_prefix(slash + 1);
  } else if (!eat(path, "base/")) {
    return std::nullopt;
  }
  if (!eat_number(path, database.oid) || !path.empty()) return std::nullopt;
  return database;
}

std::optional<RelationFile> parse_relation_path(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const auto database = parse_database_path(path.substr(0, slash));
  if (!database) return std::nullopt;

  RelationFile found{{{*database}}};
  std::string_view name = path.substr(slash + 1);
  if (!eat_number(name, found.file.relation.number)) return std::nullopt;
  if (eat(name, "_fsm")) {
    found.file.fork = Fork::kFreeSpace;
  } else if (eat(name, "_vm")) {
    found.file.fork = Fork::kVisibility;
  } else if (eat(name, "_init")) {
    found.file.fork = Fork::kInit;
  }
  if (eat(name, ".") && !eat_number(name, found.segment)) return std::nullopt;
  return name.empty() ? std::optional(found) : std::nullopt;
}

std::vector<FoundRelationFile> find_relation_files(const fs::path& data_directory) {
  std::deque<FoundRelationFile> listed;
  const std::string version = read_file(data_directory / "PG_VERSION").value_or("");
  const std::string prefix = fmt::format("PG_{}_", version.substr(0, version.find('\n')));
  for (const char* top : {"global", "base", "pg_tblspc"})
    find_in(data_directory, top, prefix, listed);
  std::vector<FoundRelationFile> found = sorted_by_id(std::move(listed));

  std::set<RelationId> unlogged;
  for (const auto& each : found) {
    if (each.id.file.fork == Fork::kInit) unlogged.insert(each.id.file.relation);
  }
  for (auto& each : found) each.unlogged = unlogged.contains(each.id.file.relation);
  return found;
}

std::string wal_segment_path(uint32_t timeline, Lsn lsn, uint64_t segment_size) {
  return fmt::format("pg_wal/{:08X}{:08X}{:08X}", timeline, lsn.value >> 32,
                     (lsn.value & UINT32_MAX) / segment_size);
}

std::optional<Lsn> parse_wal_segment_name(std::string_view name, uint64_t segment_size) {
  if (name.size() < 24) return std::nullopt;
  const auto field = [&](size_t index, uint32_t& number) {
    std::string_view digits = name.substr(index * 8, 8);
    return eat_number(digits, number, 16) && digits.empty();
  };
  uint32_t high = 0;
  uint32_t low = 0;
  if (!field(1, high) || !field(2, low)) return std::nullopt;
  return Lsn{(uint64_t{high} << 32) + low * segment_size};
}

std::string describe(const ForkId& file) {
  const auto& [database, number] = file.relation;
  return fmt::format("{}relation {}/{}/{}",
                     file.fork == Fork::kVisibility ? "the visibility map of " : "",
                     database.tablespace, database.oid, number);
}

std::string describe(const PageKey& page) {
  return fmt::format("block {} of {}", page.block, describe(page.file));
}

FilesWithHistory find_files_with_history(const fs::path& directory) {
  FilesWithHistory found{find_relation_files(directory)};
  std::erase_if(found.files, [](const auto& file) { return !file.has_history(); });
  for (const auto& file : found.files) {
    std::error_code gone;
    if (const uint64_t size = fs::file_size(directory / file.path, gone); !gone)
      found.size_bytes += size;
  }
  return found;
}

}  // namespace varve
