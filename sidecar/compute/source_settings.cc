#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <map>
#include <regex>

#include "common/settings.h"
#include "sidecar/compute/launch.h"
#include "sidecar/compute/provision.h"
#include "sidecar/compute/settings.h"
#include "sidecar/io/process.h"

namespace varve::compute {
namespace {

using SettingLines = std::map<std::string, std::string>;

void read_settings(const std::string& text, SettingLines& lines) {
  for (const auto line : absl::StrSplit(text, '\n')) {
    if (const std::string name = setting_name(std::string(line)); !name.empty())
      lines[name] = std::string(line) + '\n';
  }
}

bool is_installed(std::string library, const fs::path& libraries) {
  if (library.starts_with("$libdir/")) library.erase(0, library.find('/') + 1);
  return fs::is_regular_file(libraries / library) || fs::exists(libraries / (library + ".so"));
}

std::vector<std::string> installed_libraries(const Client& client, const std::string& line,
                                             const fs::path& libraries) {
  std::vector<std::string> kept;
  const std::string list = line.substr(0, line.find('#')).substr(line.find('=') + 1);
  for (const auto word : absl::StrSplit(list, absl::ByAnyChar(", \"'\t\r\n"), absl::SkipEmpty())) {
    const std::string library(word);
    if (is_our_library(library)) continue;
    if (is_installed(library, libraries)) {
      kept.push_back(library);
    } else {
      client.notice("The source loads the library \"{}\", which is not in \"{}\". It is left out.",
                    library, libraries.native());
    }
  }
  return kept;
}

void write_settings_file(const fs::path& directory, std::string text, const SettingLines& lines) {
  text += '\n';
  for (const auto& [name, line] : lines) text += line;
  write_file(directory / "postgresql.conf", text);
}

// A locale or a time zone may be missing here, or this build may lack a feature.
bool drop_rejected(const Client& client, const fs::path& directory, const fs::path& bindir,
                   SettingLines& lines) {
  static const std::regex quoted_name("\"([A-Za-z0-9_.]+)\"");
  const io::Outcome outcome = io::run({bindir / "postgres", "-C", "port", "-D", directory});
  if (outcome.status == 0) return false;
  bool dropped = false;
  for (std::sregex_iterator each(outcome.errors.begin(), outcome.errors.end(), quoted_name), end;
       each != end; ++each) {
    const auto line = lines.extract(absl::AsciiStrToLower(each->str(1)));
    if (!line) continue;
    client.notice("This setting does not work here, and is left out: {}",
                  std::string(absl::StripTrailingAsciiWhitespace(line.mapped())));
    dropped = true;
  }
  return dropped;
}

}  // namespace

void carry_settings(const Client& client, const fs::path& from, const fs::path& to,
                    const fs::path& bindir) {
  SettingLines lines;
  for (const char* name : {"postgresql.conf", kAutoSettingsFile})
    read_settings(read_file(from / name).value_or(""), lines);
  for (const char* name : {"include", "include_dir", "include_if_exists"}) {
    if (lines.erase(name) > 0) client.notice("The files that the settings include are left out.");
  }
  do {
    write_settings_file(to, "# Carried over from an earlier major version.", lines);
  } while (drop_rejected(client, to, bindir, lines));
}

void adopt_source_settings(const Client& client, const fs::path& directory,
                           const fs::path& bindir) {
  SettingLines lines;
  std::string text;
  for (const char* name : {"postgresql.conf", kAutoSettingsFile})
    text += settings_for_copies(read_file(directory / name).value_or(""));
  text += without_credentials(read_file(directory / kSourceSettingsFile).value_or(""));
  read_settings(text, lines);
  for (const std::string& name : withheld_settings(text)) {
    lines.erase(name);
    client.notice("The source's setting {} looks like a credential, and is left out.", name);
  }
  read_settings(wal_size_lines(directory), lines);
  fs::remove(directory / kSourceSettingsFile);
  fs::remove(directory / "pg_hba.conf");
  write_file(directory / kAutoSettingsFile, "");
  write_file(directory / "pg_ident.conf", "");

  const fs::path libraries = io::run_checked({bindir / "pg_config", "--pkglibdir"});
  for (const std::string name : {"shared_preload_libraries", "session_preload_libraries"}) {
    auto kept = installed_libraries(client, lines[name], libraries);
    if (name.starts_with("shared")) kept.insert(kept.begin(), "varve");
    lines[name] = setting_line(name, absl::StrJoin(kept, ","));
  }
  do {
    write_settings_file(directory,
                        "# The source's settings, less those that suit only its own host.", lines);
  } while (drop_rejected(client, directory, bindir, lines));
}

}  // namespace varve::compute
