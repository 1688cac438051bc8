#include "common/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>

#include <functional>
#include "common/posix.h"

namespace varve {
namespace {

constexpr auto kPortablePrefixes = std::to_array<std::string_view>(
    {"autovacuum", "cpu_", "default_", "enable_", "geqo", "gin_", "idle_", "jit_above",
     "jit_inline", "jit_optimize", "max_locks_", "max_parallel_", "max_pred_", "min_parallel_",
     "parallel_", "track_", "vacuum_", "xml"});

constexpr auto kPortableNames = std::to_array<std::string_view>({"DateStyle",
                                                                 "IntervalStyle",
                                                                 "TimeZone",
                                                                 "array_nulls",
                                                                 "backslash_quote",
                                                                 "bytea_output",
                                                                 "check_function_bodies",
                                                                 "compute_query_id",
                                                                 "constraint_exclusion",
                                                                 "cursor_tuple_fraction",
                                                                 "deadlock_timeout",
                                                                 "effective_cache_size",
                                                                 "extra_float_digits",
                                                                 "from_collapse_limit",
                                                                 "hash_mem_multiplier",
                                                                 "jit",
                                                                 "join_collapse_limit",
                                                                 "lc_messages",
                                                                 "lc_monetary",
                                                                 "lc_numeric",
                                                                 "lc_time",
                                                                 "lo_compat_privileges",
                                                                 "lock_timeout",
                                                                 "maintenance_work_mem",
                                                                 "max_active_replication_origins",
                                                                 "max_connections",
                                                                 "max_replication_slots",
                                                                 "password_encryption",
                                                                 "plan_cache_mode",
                                                                 "quote_all_identifiers",
                                                                 "random_page_cost",
                                                                 "row_security",
                                                                 "search_path",
                                                                 "seq_page_cost",
                                                                 "session_preload_libraries",
                                                                 "shared_preload_libraries",
                                                                 "standard_conforming_strings",
                                                                 "statement_timeout",
                                                                 "timezone_abbreviations",
                                                                 "transaction_timeout",
                                                                 "transform_null_equals",
                                                                 "wal_level",
                                                                 "wal_log_hints",
                                                                 "work_mem"});

constexpr auto kSecretWords = std::to_array<std::string_view>(
    {"credential", "key", "pass", "password", "pwd", "salt", "secret", "token"});
constexpr auto kSwitches =
    std::to_array<std::string_view>({"false", "no", "off", "on", "true", "yes"});
constexpr std::string_view kWithheldMark = "#withheld:";

std::string lines_where(const std::string& text,
                        const std::function<bool(const std::string&)>& is_wanted) {
  std::string wanted;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (is_wanted(setting_name(line))) wanted += line + '\n';
  }
  return wanted;
}

// Up to a "#" that is not in quotes.
std::string without_comment(const std::string& line) {
  bool is_quoted = false;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == '#' && !is_quoted) return line.substr(0, at);
    is_quoted ^= line[at] == '\'';
    if (is_quoted && line[at] == '\\') ++at;
  }
  return line;
}

bool looks_secret(std::string line) {
  const std::string name = setting_name(line);
  if (name.find('.') == std::string::npos) return false;
  for (char& c : line) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  std::string value = line.substr(line.find(name) + name.size());
  value.erase(value.find_last_not_of(" \t\r'") + 1);
  value.erase(0, value.find_first_not_of(" \t='"));
  const bool is_one_word = std::erase_if(value, [](char c) { return c == ' ' || c == '\t'; }) == 0;

  const auto in_name = [&](std::string_view word) { return name.find(word) != name.npos; };
  const auto in_value = [&](std::string_view word) {
    return value.find(std::string(word) + '=') != value.npos;
  };
  if (std::ranges::any_of(kSecretWords, in_value) ||
      value.find('@', value.find("://")) != value.npos)
    return true;
  const bool is_small_number =
      value.size() <= 3 && value.find_first_not_of("-0123456789") == value.npos;
  const bool is_file =
      is_one_word && value.starts_with('/') && (name.ends_with("file") || name.ends_with("script"));
  const bool is_plain = is_small_number || is_file || std::ranges::count(kSwitches, value) > 0;
  return !is_plain && std::ranges::any_of(kSecretWords, in_name);
}

// The name in a line that stands for a setting that was left out; empty for any other line.
std::string withheld_name(const std::string& line) {
  if (!line.starts_with(kWithheldMark)) return "";
  std::string name = line.substr(kWithheldMark.size());
  return name.find('.') != name.npos && setting_name(name) == name ? name : "";
}

}  // namespace

bool is_portable_setting(std::string_view name) {
  if (name.find('.') != std::string_view::npos) return !name.starts_with("varve.");
  return std::ranges::count(kPortableNames, name) > 0 ||
         std::ranges::any_of(kPortablePrefixes,
                             [&](auto prefix) { return name.starts_with(prefix); });
}

bool is_main_settings_file(std::string_view path) {
  return path == "postgresql.conf" || path == kAutoSettingsFile;
}

std::string without_credentials(const std::string& text) {
  std::string kept;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (withheld_name(line).empty()) line = without_comment(line);
    kept += (looks_secret(line) ? std::string(kWithheldMark) + setting_name(line) : line) + '\n';
  }
  return kept;
}

std::set<std::string> withheld_settings(const std::string& text) {
  std::set<std::string> names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) names.insert(withheld_name(line));
  names.erase("");
  return names;
}

std::string settings_for_copies(const std::string& text) {
  const std::string screened = without_credentials(text);
  std::string kept = lines_where(screened, [](const std::string& name) {
    return (name.find('.') != std::string::npos || name.ends_with("_libraries")) &&
           is_portable_setting(name);
  });
  for (const std::string& name : withheld_settings(screened))
    kept += fmt::format("{}{}\n", kWithheldMark, name);
  return kept;
}

std::map<std::string, std::string> wal_size_settings(uint64_t segment_size) {
  const uint64_t megabytes = segment_size >> 20;
  if (megabytes <= 16) return {};
  // As initdb chooses them.
  return {{"min_wal_size", fmt::format("{}MB", 5 * megabytes)},
          {"max_wal_size", fmt::format("{}MB", 64 * megabytes)}};
}

std::string setting_line(std::string_view name, std::string_view value) {
  std::string quoted;
  for (const char c : value) {
    if (c == '\'' || c == '\\') quoted += c;
    quoted += c == '\n' ? "\\n" : std::string(1, c);
  }
  return fmt::format("{} = '{}'\n", name, quoted);
}

std::string setting_name(std::string_view line) {
  std::string name;
  std::istringstream(std::string(line.substr(0, line.find_first_of("=#")))) >> name;
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

void change_settings(const fs::path& file, const SettingChanges& changes) {
  const std::string before = read_file(file).value_or("");
  std::string after =
      lines_where(before, [&](const auto& name) { return !changes.contains(name); });
  for (const auto& [name, value] : changes) {
    if (value) after += setting_line(name, *value);
  }
  if (after != before) replace_file_durably(file, after);
}

void restore_settings(const fs::path& file, const std::string& earlier,
                      const std::set<std::string>& names) {
  replace_file_durably(
      file, lines_where(read_file(file).value_or(""), [&](const auto& name) {
              return !names.contains(name);
            }) + lines_where(earlier, [&](const auto& name) { return names.contains(name); }));
}

}  // namespace varve
