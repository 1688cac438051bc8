// Postgres's configuration files.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace varve {

// In postgresql.conf's format. A skeleton that has this file is of an attached or followed server,
// whose own configuration may lie elsewhere, and names what only its own host has.
inline constexpr const char* kSourceSettingsFile = "varve.settings";

// What a copy of a server may do to the outside. See extension/containment.h.
inline constexpr const char* kAllowedWorkersSetting = "varve.allowed_workers";
inline constexpr const char* kForeignWritesSetting = "varve.foreign_writes";

// Whether a setting shapes what SQL does, as opposed to how a server fits its host.
bool is_portable_setting(std::string_view name);

// A line for a configuration file.
std::string setting_line(std::string_view name, std::string_view value);

// The name that a line sets, in lower case; empty if it sets none.
std::string setting_name(std::string_view line);

inline constexpr const char* kAutoSettingsFile = "postgresql.auto.conf";

// postgresql.conf, or that.
bool is_main_settings_file(std::string_view path);
// Without comments. Of the settings of extensions and applications that look secret, only the names
// stay, for withheld_settings().
std::string without_credentials(const std::string& text);
std::set<std::string> withheld_settings(const std::string& text);
// The lines of a source's file that copies use. Postgres lists no settings of applications, and
// its libraries only to some roles.
std::string settings_for_copies(const std::string& text);

// Postgres will not start with its defaults if its WAL segments are large. Otherwise this is empty.
std::map<std::string, std::string> wal_size_settings(uint64_t segment_size);

// Durably sets these in a configuration file, or removes those with no value.
using SettingChanges = std::map<std::string, std::optional<std::string>>;
void change_settings(const std::filesystem::path& file, const SettingChanges& changes);

// Durably gives these the lines that they had in `earlier`, and leaves the rest as they are.
void restore_settings(const std::filesystem::path& file, const std::string& earlier,
                      const std::set<std::string>& names);

}  // namespace varve
