#include "extension/client/attachment.h"

#include "common/address.h"
#include "common/posix.h"
#include "extension/client/listeners.h"
#include "extension/client/members.h"
#include "extension/pg/shared_memory.h"

namespace varve::client {
namespace {

struct Attachment {
  using Text = std::array<char, kLongestAddressList + 1>;

  std::atomic<Mode> mode = Mode::kPlain;
  std::atomic<bool> is_at_quota = false;
  std::atomic<uint64_t> number = 0;
  std::array<LWLockPadded, 1> lock;
  Text socket{};
  Text tenant{};
  Text branch{};
  Text branch_id{};
  Text token{};
  Epoch epoch{};
  std::optional<uint64_t> take_overs;
  uint64_t moves_before = 0;

  // The postmaster takes no locks, so it writes these in turn, and then counts.
  std::array<Text, 2> moved_sockets{};
  std::atomic<uint64_t> moves = 0;
  MemberChoice member;
  KnownListeners listeners;
};

pg::Shared<Attachment> attachment;

// Not destroyed at exit: its callbacks may still need it.
Sidecar* own_link = nullptr;
uint64_t own_number = 0;

void (*send_wal_again)() = nullptr;

void put(Attachment::Text& into, const std::string& text) {
  strlcpy(into.data(), text.c_str(), into.size());
}

std::string moved_socket() {
  for (;;) {
    const uint64_t count = attachment->moves;
    const Attachment::Text socket = attachment->moved_sockets[count % 2];
    std::atomic_thread_fence(std::memory_order_acquire);
    if (attachment->moves == count) return socket.data();
  }
}

Target shared_target() {
  const pg::LockGuard lock(attachment->lock[0], LW_SHARED);
  return {
      attachment->moves == attachment->moves_before ? attachment->socket.data() : moved_socket(),
      {attachment->tenant.data(), attachment->branch.data()},
      attachment->epoch,
      attachment->branch_id.data(),
      attachment->token.data(),
      attachment->take_overs};
}

Sidecar* new_link() {
  auto new_socket = [seen = moves()]() mutable -> std::optional<fs::path> {
    const uint64_t now = moves();
    if (std::exchange(seen, now) == now) return std::nullopt;
    return target_socket();
  };
  return new Sidecar(shared_target(), {new_socket, send_wal_again});
}

}  // namespace

void reset_attachment() {
  attachment.reset();
  member_choice = &attachment->member;
  known_listeners = &attachment->listeners;
  pg::name_locks(attachment->lock, "VarveTarget");
  delete std::exchange(own_link, nullptr);
}

Mode mode() { return attachment->mode; }

void set_mode(Mode mode) { attachment->mode = mode; }

bool is_at_quota() { return attachment->is_at_quota; }

void set_at_quota(bool is_reached) { attachment->is_at_quota = is_reached; }

void set_target(const Target& target) {
  const pg::LockGuard lock(attachment->lock[0], LW_EXCLUSIVE);
  put(attachment->socket, target.socket);
  put(attachment->tenant, target.ref.tenant);
  put(attachment->branch, target.ref.branch);
  put(attachment->branch_id, target.branch_id);
  put(attachment->token, target.token);
  attachment->epoch = target.epoch;
  attachment->take_overs = target.take_overs;
  attachment->moves_before = attachment->moves;
  ++attachment->number;
}

uint64_t target_number() { return attachment->number; }

std::string target_socket() { return shared_target().socket; }

void move_to(const fs::path& socket) {
  if (!attachment.is_mapped()) return;
  put(attachment->moved_sockets[(attachment->moves + 1) % 2], socket);
  ++attachment->moves;
}

uint64_t moves() { return attachment->moves + attachment->member.changes; }

uint64_t breaks() { return attachment->moves + attachment->member.escapes; }

void find_member(bool is_held_up) {
  const Target target = shared_target();
  look_for_primary(target.socket, target.ref.tenant, target.ref.branch, is_held_up);
}

void on_missing_wal(void (*send_again)()) { send_wal_again = send_again; }

Sidecar& sidecar() {
  if (const uint64_t number = target_number(); own_link == nullptr || own_number != number) {
    delete std::exchange(own_link, new_link());
    own_number = number;
  }
  own_link->follow_move();
  return *own_link;
}

}  // namespace varve::client
