#include "sidecar/group/peers.h"

#include "common/error.h"
#include "sidecar/io/logging.h"
#include "sidecar/io/threads.h"

namespace varve::group {

Request request_to(const std::string& id, Request::Kind kind, const std::string& tenant) {
  Request request;
  request.set_to(id);
  request.set_kind(kind);
  request.set_tenant(tenant);
  return request;
}

void Peers::update(const View& view) {
  std::erase_if(threads_, [&](const auto& each) { return view.member(each.first) == nullptr; });
  for (const auto& [name, member] : view.members) {
    const std::string& id = member.record.id();
    if (id != self_ && !threads_.contains(id))
      threads_[id] =
          std::jthread([this, id](const std::stop_token& stop) { keep_pinging(stop, id); });
  }
}

void Peers::hurry() {
  const std::lock_guard lock(mutex_);
  ++hurries_;
  hurried_.notify_all();
}

void Peers::keep_pinging(const std::stop_token& stop, const std::string& id) {
  io::name_thread("varve ping");
  std::unique_ptr<Connection> connection;
  for (bool was_up = false; !stop.stop_requested();) {
    std::optional<Reply> reply;
    std::string problem;
    try {
      if (!connection) connection = connect(id);
      reply = connection->call(request_to(id, Request::PING), kSilence,
                               [&] { return stop.stop_requested(); });
    } catch (const std::exception& error) {
      connection.reset();
      problem = error.what();
    }
    std::unique_lock lock(mutex_);
    Contact& contact = contacts_[id];
    contact.problem = problem;
    if (reply) contact = {Clock::now(), std::move(*reply)};
    if (const bool is_up = Clock::now() < contact.heard_at + kSilence; is_up != was_up) {
      was_up = is_up;
      is_up ? log::info("member {} is up", name_in(id)) : log::warn("{}", problem);
    }
    hurried_.wait_for(lock, stop, kHeartbeat, [this, seen = hurries_] { return hurries_ != seen; });
  }
  const std::lock_guard lock(mutex_);
  contacts_.erase(id);
}

bool Peers::is_up(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  return id == self_ ||
         (contacts_.contains(id) && Clock::now() < contacts_.at(id).heard_at + kSilence);
}

bool Peers::is_answering(const std::string& id) const {
  if (!is_up(id)) return false;
  const std::lock_guard lock(mutex_);
  return !contacts_.contains(id) || contacts_.at(id).problem.empty();
}

Reply Peers::last_reply(const std::string& id) const {
  if (!is_up(id)) return {};
  const std::lock_guard lock(mutex_);
  return contacts_.contains(id) ? contacts_.at(id).reply : Reply();
}

std::string Peers::problem(const std::string& id) const {
  if (is_up(id)) return "";
  const std::lock_guard lock(mutex_);
  return contacts_.contains(id) && !contacts_.at(id).problem.empty()
             ? contacts_.at(id).problem
             : fmt::format("member {} has not answered yet", name_in(id));
}

std::vector<std::string> Peers::candidates(const View& view) const {
  std::vector<std::string> ids;
  for (const auto& [name, member] : view.members) {
    if (!member.record.is_draining() && is_up(member.record.id()))
      ids.push_back(member.record.id());
  }
  if (ids.size() <= 3) return ids;  // Then each of them has a copy of everything.
  std::map<std::string, size_t> copies;
  for (const auto& [name, tenant] : view.tenants) {
    for (const std::string& id : tenant.record.in_sync()) ++copies[id];
  }
  std::ranges::stable_sort(ids, {}, [&](const std::string& id) { return copies[id]; });
  return ids;
}

Reply Peers::call(const Request& request, Clock::duration timeout) const {
  const bool was_up = is_up(request.to());
  return connect(request.to())->call(request, timeout, [&] {
    return was_up && !is_up(request.to());
  });
}

std::unique_ptr<Connection> Peers::connect(const std::string& id) const {
  const auto view = coordinator_.view();
  if (const MemberRecord* member = view->member(id))
    return std::make_unique<Connection>(*member, identity_->context());
  throw Error(Code::kUnavailable, "{} is no longer a member", name_in(id));
}

}  // namespace varve::group
