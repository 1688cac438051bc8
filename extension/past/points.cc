#include "extension/past/points.h"

#include "extension/cache/hold.h"
#include "extension/client/session.h"
#include "extension/pg/guard.h"

extern "C" {
#include <pgtime.h>
#include <utils/builtins.h>
#include <utils/timestamp.h>
}

namespace varve::past {
namespace {

// As in "wall_clock AT TIME ZONE name".
Zone named_zone(const std::string& name, std::chrono::sys_seconds wall_clock) {
  const Timestamp as_if_utc = to_us(wall_clock) - kPostgresEpochUs;
  TimestampTz time = 0;
  pg::call([&] {
    time = DatumGetTimestampTz(DirectFunctionCall2(
        timestamp_zone, CStringGetTextDatum(name.c_str()), TimestampGetDatum(as_if_utc)));
  });
  return {std::chrono::seconds((as_if_utc - time) / USECS_PER_SEC), name};
}

Zone session_zone(const std::string& name, std::chrono::sys_seconds wall_clock) {
  if (!name.empty()) return named_zone(name, wall_clock);
  // The offset at the wall-clock time read as UTC is a first guess at the moment.
  const auto at = [](pg_time_t time) { return pg_localtime(&time, session_timezone); };
  const pg_time_t as_if_utc = wall_clock.time_since_epoch().count();
  const pg_tm* local = at(as_if_utc - at(as_if_utc)->tm_gmtoff);
  return {std::chrono::seconds(local->tm_gmtoff), local->tm_zone};
}

}  // namespace

Point read_point(const std::string& text) {
  static TimestampTz statement = 0;
  static auto* const known = new std::map<std::string, Point>;
  if (statement != GetCurrentStatementStartTimestamp()) known->clear();
  statement = GetCurrentStatementStartTimestamp();
  if (const auto found = known->find(text); found != known->end()) return found->second;
  const ParsedPoint parsed = parse_point(text, session_zone);
  if (!parsed.assumption.empty()) pg::notice(parsed.assumption);
  return (*known)[text] = parsed.point;
}

void send_all_wal() {
  client::require_sidecar();
  if (!client::is_replica()) cache::flush_wal();
}

}  // namespace varve::past
