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

// Whether a setting shapes what SQL does, as opposed to how a server fits its host.
bool is_portable_setting(std::string_view name);

// A line for a configuration file.
std::string setting_line(std::string_view name, std::string_view value);

// The name that a line sets, in lower case; empty if it sets none.
std::string setting_name(std::string_view line);

inline constexpr const char* kAutoSettingsFile = "postgresql.auto.conf";

// Durably sets these in a configuration file, or removes those with no value.
using SettingChanges = std::map<std::string, std::optional<std::string>>;
void change_settings(const std::filesystem::path& file, const SettingChanges& changes);

// Durably gives these the lines that they had in `earlier`, and leaves the rest as they are.
void restore_settings(const std::filesystem::path& file, const std::string& earlier,
                      const std::set<std::string>& names);

}  // namespace varve
