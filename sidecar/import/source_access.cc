#include "sidecar/import/source_access.h"

#include "sidecar/branch/skeletons.h"
#include "sidecar/import/slot.h"

namespace varve::importing {
namespace {

constexpr io::Format kAccessFormat{"VARVEACC", 1, "source access file"};
// Servers that are gone for good must not pile up.
constexpr int kMaxFormerServers = 8;

void forget_server(SourceAccess& access, const std::string& server) {
  auto& servers = *access.mutable_former_servers();
  servers.erase(std::remove(servers.begin(), servers.end(), server), servers.end());
}

}  // namespace

Access::Access(io::Disk& disk, const io::Path& home, const SourceRecord& record)
    : disk_(disk), path_(home / kSourcesFolder / record.slot()), slot_(record.slot()) {
  branch::check_skeleton_path(slot_);
  disk_.make_directory_durably(path_.parent_path());
  if (disk_.has(path_)) {
    stored_ = io::read_document<SourceAccess>(disk_, path_, kAccessFormat);
  }
  // Another sidecar may have been given another address meanwhile.
  if (without_secrets(stored_.conninfo()) != without_secrets(record.conninfo()))
    set_conninfo(record.conninfo());
}

void Access::change(const std::function<void(SourceAccess&)>& edit) {
  const std::lock_guard lock(mutex_);
  SourceAccess next = stored_;
  edit(next);
  if (next.SerializeAsString() == stored_.SerializeAsString()) return;
  io::replace_document(disk_, path_, kAccessFormat, next.SerializeAsString());
  stored_ = next;
}

std::string Access::conninfo() const {
  const std::lock_guard lock(mutex_);
  return stored_.conninfo();
}

std::string Access::server() const {
  const std::lock_guard lock(mutex_);
  return stored_.server();
}

void Access::set_conninfo(const std::string& conninfo) {
  change([&](SourceAccess& access) { access.set_conninfo(conninfo); });
}

void Access::note_server(Source& source) {
  const std::string server = source.pinned_conninfo();
  const bool has_ours = has_slot(source, slot_);
  const auto is_here = [&](const std::string& each) { return is_same_address(each, server); };
  change([&](SourceAccess& access) {
    auto& former = *access.mutable_former_servers();
    // A server that has the slot at an unknown address is the same one, reached another way.
    const bool is_another = !has_ours || std::ranges::any_of(former, is_here);
    if (is_another && !access.server().empty()) *former.Add() = access.server();
    former.erase(std::remove_if(former.begin(), former.end(), is_here), former.end());
    if (former.size() > kMaxFormerServers) former.erase(former.begin());
    access.set_server(server);
  });
}

std::string Access::drop_former_slots(const Cancelled& cancelled) {
  std::unique_lock lock(mutex_);
  const auto servers = stored_.former_servers();
  lock.unlock();
  std::string problem;
  for (const std::string& server : servers) {
    try {
      Source source(server, Source::Protocol::kReplication, cancelled);
      drop_slot(source, slot_, false);
      change([&](SourceAccess& access) { forget_server(access, server); });
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  return problem;
}

void Access::remove() {
  const std::lock_guard lock(mutex_);
  disk_.remove(path_);
}

}  // namespace varve::importing
