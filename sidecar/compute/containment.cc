#include "sidecar/compute/containment.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "common/settings.h"
#include "sidecar/io/process.h"

namespace varve::compute {
namespace {

// pg_subscription's file, until VACUUM FULL gives it another.
constexpr ForkId kSubscriptions{{{1664, 0}, 6100}};

SettingChanges outward_settings(const fs::path& directory) {
  SettingChanges settings{{"archive_mode", "off"},           {"archive_command", ""},
                          {"archive_library", ""},           {"restore_command", ""},
                          {"primary_conninfo", ""},          {"primary_slot_name", ""},
                          {"synchronous_standby_names", ""}, {kAllowedWorkersSetting, ""},
                          {kForeignWritesSetting, "off"}};
  if (read_file(directory / "PG_VERSION").value_or("") >= "17")
    settings["synchronized_standby_slots"] = "";
  return settings;
}

bool may_have_subscriptions(const Client& client, const BranchRef& ref) {
  auto request = request_for<v1::ListRelationsRequest>(ref);
  bool is_empty = false;
  client.read(&Client::Stub::ListRelations, request,
              [&](const v1::ListRelationsResponse& response) {
                for (const auto& each : response.relations())
                  is_empty |= proto::get_fork(each.file()) == kSubscriptions && each.blocks() == 0;
              });
  return !is_empty;
}

std::string containment_of(const Client& client, const BranchRef& ref) {
  bool is_inherited = false;
  std::map<std::string, std::string> files;
  client.read(&Client::Stub::GetSkeleton, request_for<v1::GetSkeletonRequest>(ref),
              [&](const v1::SkeletonPieces& message) {
                is_inherited |= message.inherited();
                for (const auto& piece : message.pieces()) {
                  if (is_main_settings_file(piece.path())) files[piece.path()] += piece.data();
                }
              });
  // The original of a followed or attached server lives on.
  if (is_inherited || client.describe(ref).writer() != v1::WRITER_COMPUTE)
    return setting_line(kAllowedWorkersSetting, "") + setting_line(kForeignWritesSetting, "off");
  const std::string settings = files["postgresql.conf"] + '\n' + files[kAutoSettingsFile];
  std::string lines;
  for (const auto each : absl::StrSplit(settings, '\n')) {
    const std::string line(each);
    const std::string name = setting_name(line);
    if (name == kAllowedWorkersSetting || name == kForeignWritesSetting) lines += line + '\n';
  }
  return lines;
}

}  // namespace

void run_in_single_user_mode(Words command, const std::string& statement) {
  command.insert(command.begin() + 1, "--single");
  for (const char* setting :
       {"exit_on_error=on", "default_transaction_read_only=off", "statement_timeout=0",
        "lock_timeout=0", "session_preload_libraries=", "standard_conforming_strings=on"})
    command.insert(command.end(), {"-c", setting});
  // Users drop and rename the others, and this mode may enter it.
  command.emplace_back("template0");
  io::run_checked(command, statement + '\n');
}

void disown_files(const fs::path& directory) {
  for (const char* folder : {"pg_replslot", "pg_logical/snapshots"}) {
    fs::remove_all(directory / folder);
    make_private_directories(directory / folder);
  }
  // With its parent's port, it could not run beside its parent.
  change_settings(directory / "postgresql.conf", {{"port", std::nullopt}});
  SettingChanges settings = outward_settings(directory);
  settings["port"] = std::nullopt;
  // This file is read last, and ALTER SYSTEM can undo it.
  change_settings(directory / kAutoSettingsFile, settings);
}

void carry_containment(const Client& client, const BranchRef& ref, const fs::path& cluster) {
  const fs::path file = cluster / kAutoSettingsFile;
  replace_file_durably(file, read_file(file).value_or("") + containment_of(client, ref));
}

// Single-user mode has no launcher, and uploads no skeleton. So until this has succeeded, every new
// directory of the branch is an inherited one.
void disown_subscriptions(const Client& client, const BranchRef& ref, Words command) {
  if (!may_have_subscriptions(client, ref)) return;
  run_in_single_user_mode(
      std::move(command),
      "UPDATE pg_catalog.pg_subscription SET subenabled = false, subslotname = NULL;");
}

void admit_caller(Words command) {
  run_in_single_user_mode(std::move(command),
                          fmt::format("DO $do$ DECLARE caller text := '{}'; BEGIN EXECUTE "
                                      "pg_catalog.format('%s ROLE %I SUPERUSER LOGIN', "
                                      "CASE WHEN EXISTS (SELECT FROM pg_catalog.pg_roles WHERE "
                                      "rolname = caller) THEN 'ALTER' ELSE 'CREATE' END, "
                                      "caller); END $do$;",
                                      absl::StrReplaceAll(user_name(), {{"'", "''"}})));
}

}  // namespace varve::compute
