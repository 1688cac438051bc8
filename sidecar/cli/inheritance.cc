#include "sidecar/cli/inheritance.h"

#include <absl/strings/ascii.h>

#include <map>
#include <sstream>

#include "proto/convert.h"
#include "sidecar/io/process.h"

namespace varve::cli {
namespace {

// pg_subscription's file, until VACUUM FULL gives it another.
constexpr ForkId kSubscriptions{{{1664, 0}, 6100}};

std::map<std::string, std::string> outward_settings(const fs::path& directory) {
  std::map<std::string, std::string> settings{
      {"archive_mode", "off"},          {"archive_command", ""},  {"archive_library", ""},
      {"restore_command", ""},          {"primary_conninfo", ""}, {"primary_slot_name", ""},
      {"synchronous_standby_names", ""}};
  if (read_file(directory / "PG_VERSION").value_or("") >= "17")
    settings["synchronized_standby_slots"] = "";
  return settings;
}

void remove_settings(const fs::path& path, const std::function<bool(const std::string&)>& matches) {
  std::string kept;
  std::istringstream lines(read_file(path).value_or(""));
  for (std::string line, name; std::getline(lines, line); name.clear()) {
    std::istringstream(line.substr(0, line.find('='))) >> name;
    if (!matches(absl::AsciiStrToLower(name))) kept += line + '\n';
  }
  write_file(path, kept);
}

bool may_have_subscriptions(const Client& client, const BranchRef& ref) {
  v1::ListRelationsRequest request;
  proto::set_branch(*request.mutable_branch(), ref);
  bool is_empty = false;
  client.read(&Client::Stub::ListRelations, request,
              [&](const v1::ListRelationsResponse& response) {
                for (const auto& each : response.relations())
                  is_empty |= proto::get_fork(each.file()) == kSubscriptions && each.blocks() == 0;
              });
  return !is_empty;
}

}  // namespace

void disown_files(const fs::path& directory) {
  for (const char* folder : {"pg_replslot", "pg_logical/snapshots"}) {
    fs::remove_all(directory / folder);
    make_private_directories(directory / folder);
  }
  // With its parent's port, it could not run beside its parent.
  remove_settings(directory / "postgresql.conf",
                  [](const std::string& name) { return name == "port"; });

  // This file is read last, and ALTER SYSTEM can undo it.
  const fs::path path = directory / "postgresql.auto.conf";
  const auto settings = outward_settings(directory);
  remove_settings(
      path, [&](const std::string& name) { return name == "port" || settings.contains(name); });
  std::string text = read_file(path).value_or("");
  for (const auto& [name, value] : settings) text += fmt::format("{} = '{}'\n", name, value);
  write_file(path, text);
}

// Single-user mode has no launcher, and uploads no skeleton. So until this has succeeded, every new
// directory of the branch is an inherited one.
void disown_subscriptions(const Client& client, const BranchRef& ref, Words command) {
  if (!may_have_subscriptions(client, ref)) return;
  command.insert(command.begin() + 1, "--single");
  command.insert(command.end(), {"-c", "exit_on_error=on", "-c",
                                 "default_transaction_read_only=off", "template1"});
  io::run_checked(
      command, "UPDATE pg_catalog.pg_subscription SET subenabled = false, subslotname = NULL;\n");
}

}  // namespace varve::cli
