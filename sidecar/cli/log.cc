#include <absl/strings/str_join.h>

#include "sidecar/api/json/messages.h"
#include "sidecar/cli/commands.h"
#include "sidecar/cli/terminal.h"

namespace varve::cli {
namespace {

std::string full_name(const v1::TableChange& table) { return table.schema() + '.' + table.name(); }

std::string summary(const v1::TableChange& table) {
  std::vector<std::string> parts;
  if (table.truncated()) parts.emplace_back("truncated");
  if (table.rewritten()) parts.emplace_back("rewritten");
  if (table.inserted() > 0) parts.push_back(fmt::format("{} inserted", table.inserted()));
  if (table.updated() > 0) parts.push_back(fmt::format("{} updated", table.updated()));
  if (table.deleted() > 0) parts.push_back(fmt::format("{} deleted", table.deleted()));
  for (const std::string& column : table.dropped_columns())
    parts.push_back(fmt::format("column {} dropped", column));
  if (table.dropped()) parts.emplace_back("dropped");
  return fmt::format("{}: {}", full_name(table),
                     parts.empty() ? "no rows" : absl::StrJoin(parts, ", "));
}

void print_row(std::string_view time, std::string_view lsn, std::string_view xid,
               std::string_view database, std::string_view changes) {
  fmt::print("{:29}  {:12}  {:>10}  {:12}  {}\n", time, lsn, xid, printable(database),
             printable(changes));
}

void print_commit(const v1::Commit& commit) {
  std::string changes = absl::StrJoin(
      commit.tables(), "; ", [](std::string* out, const auto& table) { *out += summary(table); });
  for (const std::string& deed : commit.ddl()) {
    const auto is_said = [&](const v1::TableChange& table) {
      return deed.ends_with(' ' + full_name(table)) &&
             (deed.starts_with("dropped table") || deed.starts_with("dropped column"));
    };
    if (std::ranges::none_of(commit.tables(), is_said))
      changes += (changes.empty() ? "" : "; ") + deed;
  }
  if (changes.empty()) changes = "-";
  if (commit.partial()) changes += " (may have begun before the history)";
  print_row(format_time(time_from_us(commit.time_us())), lsn_text(commit.lsn()),
            std::to_string(commit.xid()), commit.database().empty() ? "-" : commit.database(),
            changes);
}

}  // namespace

void show_log(const v1::ListCommitsRequest& request, bool json) {
  // Printed as it comes, since there may be millions; but nothing before the call is known to work.
  bool any = false;
  const auto begin = [&] {
    if (json) return fmt::print("[");
    print_row("TIME", "LSN", "XID", "DATABASE", "CHANGES");
  };
  const Client client;
  client.list_commits(request, [&](const v1::Commit& commit) {
    const bool is_first = !std::exchange(any, true);
    if (is_first) begin();
    if (!json) return print_commit(commit);
    fmt::print("{}\n  {}", is_first ? "" : ",", dump(to_json(commit), -1));
  });
  if (!any) begin();
  if (json) fmt::print("\n]\n");
  const auto branch = client.describe({request.branch().tenant(), request.branch().branch()});
  if (branch.has_source() && !branch.source().streaming())
    client.notice("The source may have later commits: {}", branch.problem());
}

}  // namespace varve::cli
