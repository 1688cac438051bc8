#include "sidecar/client/time_zones.h"

#include <absl/strings/match.h>
#include <absl/time/time.h>

#include <ctime>
#include <map>

#include "common/posix.h"

namespace varve {
namespace {

using std::chrono::sys_seconds;

constexpr const char* kZoneFolder = "/usr/share/zoneinfo";

// From libc, which also reads a TZ such as "EST5EDT,M3.2.0,M11.1.0".
Zone local_zone(sys_seconds wall_clock) {
  const time_t as_if_utc = wall_clock.time_since_epoch().count();
  std::tm fields{};
  ::gmtime_r(&as_if_utc, &fields);
  fields.tm_isdst = -1;
  const time_t utc = std::mktime(&fields);
  return {std::chrono::seconds(as_if_utc - utc), fields.tm_zone != nullptr ? fields.tm_zone : ""};
}

std::vector<std::string> zone_names() {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(kZoneFolder)) {
    const std::string name = entry.path().lexically_relative(kZoneFolder);
    // The rest are tables, and copies that count leap seconds.
    if (entry.is_regular_file() && std::isupper(name[0]) != 0) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

// As in Postgres, a time that occurs twice is the second, and a skipped one has the old offset.
Zone zone_at(const absl::TimeZone& zone, sys_seconds wall_clock) {
  const absl::Time as_if_utc = absl::FromChrono(wall_clock);
  const auto found = zone.At(absl::ToCivilSecond(as_if_utc, absl::UTCTimeZone()));
  const absl::Time time = std::max(found.pre, found.post);
  return {absl::ToChronoSeconds(as_if_utc - time), zone.At(time).zone_abbr};
}

// Each offset that it stands for in that year, with a place where it does.
std::map<std::chrono::seconds, std::string> meanings_of(const std::string& abbreviation,
                                                        const std::vector<std::string>& names,
                                                        sys_seconds wall_clock) {
  std::map<std::chrono::seconds, std::string> meanings;
  for (const std::string& name : names) {
    absl::TimeZone zone;
    if (!absl::LoadTimeZone(name, &zone)) continue;
    for (const int days : {0, -120, -240}) {
      const Zone then = zone_at(zone, wall_clock + std::chrono::days(days));
      if (absl::EqualsIgnoreCase(then.abbreviation, abbreviation))
        meanings.emplace(then.utc_offset, name);
    }
  }
  return meanings;
}

}  // namespace

Zone find_system_zone(const std::string& name, sys_seconds wall_clock) {
  if (name.empty()) return local_zone(wall_clock);
  const std::vector<std::string> names = zone_names();
  constexpr const char* kHint = "Name a place or an offset, as in Europe/Paris or +01.";
  // Abbreviations come first, as in Postgres: CET is also a zone, which has summer time.
  if (name.find('/') == std::string::npos) {
    // PST and CST are used in Asia too, but Postgres takes them for these.
    auto meanings = meanings_of(name, {"America/Chicago", "America/Los_Angeles"}, wall_clock);
    if (meanings.empty()) meanings = meanings_of(name, names, wall_clock);
    if (meanings.size() == 1) return {meanings.begin()->first, name};
    if (meanings.size() > 1) {
      throw Error(Code::kInvalid, "the zone \"{}\" is ambiguous: it is used in {} and in {}", name,
                  meanings.begin()->second, meanings.rbegin()->second)
          .with_hint(kHint);
    }
  }
  for (const std::string& each : names) {
    if (absl::TimeZone zone; absl::EqualsIgnoreCase(each, name) && absl::LoadTimeZone(each, &zone))
      return zone_at(zone, wall_clock);
  }
  throw Error(Code::kInvalid, "there is no time zone \"{}\"", name).with_hint(kHint);
}

}  // namespace varve
