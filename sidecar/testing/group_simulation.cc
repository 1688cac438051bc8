#include "sidecar/testing/group_simulation.h"

#include "common/bytes.h"
#include "sidecar/group/node.h"
#include "sidecar/testing/fake_disk.h"

namespace varve::group {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 100ms;
constexpr int kFaultyTicks = 400;
constexpr int kMendedTicks = 1200;
constexpr size_t kMostMachines = 4;
// In the table of cut links.
constexpr size_t kEtcd = kMostMachines;
constexpr size_t kBucket = kMostMachines + 1;

struct Commit {
  uint32_t index;
  uint32_t value;
  bool operator==(const Commit&) const = default;
};
using History = std::vector<Commit>;

struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

void require(bool holds, const char* otherwise) {
  if (!holds) throw Violation(otherwise);
}

bool begins_with(const History& whole, const History& part) {
  return whole.size() >= part.size() && std::equal(part.begin(), part.end(), whole.begin());
}

struct StoredRoot {
  remote::Root root;
  History history;
};

struct Machine final : Node::Host {
  enum class Phase { kClosed, kPeeking, kTaking, kPublishing, kAdopting, kOpen };
  // All that a crash takes.
  struct Memory {
    Phase phase = Phase::kClosed;
    uint64_t term = 0;
    Node::Opening opening{};
    uint64_t generation = 0;
    History rebuilt;
    size_t first = 0;    // How many commits there were when the term began.
    size_t settled = 0;  // And how many may be uploaded.
    std::optional<size_t> snapshot;
    std::map<std::string, uint64_t> calls;  // That await an answer, by follower.
    size_t seen = 0;                        // Of etcd's revisions.
    Instant read_at;
    Instant swap_ends_at;
  };

  bool has_folder() const override { return folder.has_value(); }
  bool is_busy() const override { return memory.phase != Phase::kClosed; }
  void set_folder_aside() override { folder.reset(); }

  Leader* leader() {
    return node && node->leader() && node->leader()->term() == memory.term ? node->leader()
                                                                           : nullptr;
  }

  std::string id;
  std::unique_ptr<io::FakeDisk> disk;
  std::optional<History> folder;
  std::unique_ptr<Node> node;  // Null while it is down.
  Memory memory;
  Instant resumes_at;
  bool is_draining = false;
  bool can_rebuild = true;
};

class World {
 public:
  World(uint32_t seed, Sabotage sabotage) : dice_(seed), sabotage_(sabotage) {
    machines_.resize(2 + pick(kMostMachines - 1));
    for (Machine& machine : machines_) replace_disk(machine);
    machines_[0].folder.emplace();
    bucket_.root.set_generation(1);
    etcd_ = {{}, Node::first_assignment(machines_[0].id, "e")};
    fault_odds_ = 5 + pick(40);
    // They lack its Postgres, say. Then the first is the only one that can serve it.
    is_first_needed_ = one_in(10);
    for (Machine& machine : machines_)
      machine.can_rebuild = !is_first_needed_ || &machine == machines_.data();
  }

  void run(Outcome& outcome) {
    for (int tick = 0; tick < kFaultyTicks; ++tick) {
      if (one_in(fault_odds_)) do_harm(outcome);
      step();
    }
    mend();
    const uint32_t last_before = last_value_;
    for (int tick = 0; acknowledged_.empty() || acknowledged_.back().value <= last_before; ++tick) {
      require(tick < kMendedTicks, "commits do not go on");
      step();
    }
    outcome.commits = acknowledged_.size();
    outcome.terms = etcd_.back().term();
  }

 private:
  using Phase = Machine::Phase;
  using Event = std::function<void()>;

  size_t pick(size_t count) { return dice_() % count; }
  bool one_in(size_t count) { return pick(count) == 0; }
  size_t number_of(const Machine& machine) const { return &machine - machines_.data(); }
  bool is_running(const Machine& machine) const {
    return machine.node && now_ >= machine.resumes_at;
  }
  bool reaches(size_t from, size_t to) const { return now_ >= cut_until_[from][to]; }

  // Now and then, a message takes longer than any timeout.
  void later(Event event) {
    const auto delay = is_mended_ || !one_in(60) ? pick(2) * kTick : pick(100) * kTick;
    events_.emplace(now_ + delay, std::move(event));
  }

  void replace_disk(Machine& machine) {
    machine.node.reset();
    machine.id = fmt::format("{}/{}", number_of(machine), ++last_id_);
    machine.folder.reset();
    machine.disk = std::make_unique<io::FakeDisk>();
    if (sabotage_ == Sabotage::kSync) machine.disk->skip_later_syncs();
  }

  void crash(Machine& machine, bool loses_power) {
    machine.node.reset();
    machine.disk->fail_after(0, 0);
    if (loses_power) machine.disk->lose_power(dice_());
    // What had not been acknowledged may be there or not.
    if (machine.memory.phase == Phase::kOpen && machine.folder && one_in(2))
      machine.folder->resize(machine.memory.settled);
    machine.memory = {};
    machine.resumes_at = now_ + pick(60) * kTick;
  }

  void do_harm(Outcome& outcome) {
    Machine& primary = machines_[etcd_.back().primary()[0] - '0'];
    Machine& victim = one_in(2) ? primary : machines_[pick(machines_.size())];
    const size_t number = number_of(victim);
    const Instant until = now_ + pick(100) * kTick;
    const size_t kind = pick(10);
    if (kind <= 1) {
      crash(victim, kind == 0);
      ++outcome.crashes;
    } else if (kind == 2 && !is_first_needed_ && !acknowledged_.empty() &&
               acknowledged_.back().value > lost_after_) {
      // That commit has shown that there are two copies again.
      crash(victim, false);
      replace_disk(victim);
      lost_after_ = last_value_;
      ++outcome.lost_disks;
    } else if (kind == 3) {
      victim.resumes_at = until;
    } else if (kind == 4) {
      cut_until_[number][pick(kBucket + 1)] = until;
    } else if (kind == 5) {
      for (size_t other = 0; other <= kBucket; ++other) {
        if (other < kEtcd || one_in(2)) cut_until_[number][other] = until;
        if (other < kEtcd && !one_in(4)) cut_until_[other][number] = until;
      }
    } else if (kind == 6) {
      for (const size_t service = kEtcd + pick(2); auto& links : cut_until_) links[service] = until;
    } else if (kind == 7) {
      victim.disk->fail_after(static_cast<int>(pick(12)), 1);
    } else if (kind == 8 && victim.node) {
      victim.node->hurry(true);
    } else if (kind == 9) {
      victim.is_draining = !victim.is_draining;
    }
  }

  void mend() {
    is_mended_ = true;
    cut_until_ = {};
    for (Machine& machine : machines_) machine.is_draining = false;
  }

  void step() {
    now_ += kTick;
    for (size_t turn = 0; turn < machines_.size(); ++turn) {
      Machine& machine = machines_[pick(machines_.size())];
      on(machine, [&] { take_turn(machine); });
      while (!events_.empty() && events_.begin()->first <= now_)
        events_.extract(events_.begin()).mapped()();
    }
  }

  // A disk's failure is either survived, or is where the power goes.
  void on(Machine& machine, const Event& work) {
    try {
      if (!machine.node && now_ >= machine.resumes_at)
        machine.node = std::make_unique<Node>(machine.id, machine, *machine.disk, "/t", now_);
      if (is_running(machine)) work();
    } catch (const Error& error) {
      const bool is_the_disks = std::string_view(error.what()).starts_with("the fake disk");
      require(is_the_disks || error.code() == Code::kSuperseded, error.what());
      if (machine.node && machine.is_busy()) machine.node->resign(now_);
      if (is_the_disks && one_in(2)) crash(machine, true);
    }
  }

  std::vector<std::string> candidates_of(const Machine& machine) {
    std::vector<std::string> ids;
    for (const Machine& other : machines_) {
      const bool answers = is_running(other) && reaches(number_of(machine), number_of(other)) &&
                           reaches(number_of(other), number_of(machine));
      // A member's picture of the others may be wrong.
      if ((answers && !other.is_draining) != (!is_mended_ && one_in(200))) ids.push_back(other.id);
    }
    return ids;
  }

  void take_turn(Machine& machine) {
    Machine::Memory& memory = machine.memory;
    Node& node = *machine.node;
    if (reaches(number_of(machine), kEtcd) && one_in(2)) {
      memory.seen = etcd_.size() - 1;
      memory.read_at = now_;
    }
    Assignment seen = etcd_[memory.seen];
    if (sabotage_ == Sabotage::kInSyncRule && !node.leader() && seen.primary() != machine.id)
      seen.add_in_sync(machine.id);
    node.observe(memory.seen == 0 ? nullptr : &seen, static_cast<int64_t>(memory.seen), now_);
    // Until it has closed, a deposed primary may still write to the bucket.
    if (memory.phase == Phase::kOpen && !machine.leader() && one_in(2))
      memory.phase = Phase::kClosed;
    if (const auto change = node.review(candidates_of(machine), now_)) swap(machine, *change);
    if (node.leader() && !machine.is_busy())
      memory = {.phase = Phase::kPeeking, .term = node.leader()->term(), .seen = memory.seen};
    node.tidy(memory.read_at);
    if (machine.leader()) make_offers(machine);
    if (memory.phase == Phase::kOpen) return serve(machine);
    if (machine.is_busy() && one_in(2)) go_on_opening(machine);
  }

  void swap(Machine& machine, const Assignment& next) {
    if (now_ < machine.memory.swap_ends_at || !reaches(number_of(machine), kEtcd)) return;
    machine.memory.swap_ends_at = now_ + 3 * kTick;
    later([this, next, revision = machine.memory.seen] {
      if (revision + 1 == etcd_.size()) etcd_.push_back(next);
    });
  }

  // As Steward::open() does, with a chance for anything to happen between the steps.
  void go_on_opening(Machine& machine) {
    Machine::Memory& memory = machine.memory;
    Node& node = *machine.node;
    const Phase phase = std::exchange(memory.phase, Phase::kClosed);
    if (phase != Phase::kAdopting && !reaches(number_of(machine), kBucket))
      return node.give_up(now_);
    memory.phase = phase;
    try {
      if (phase == Phase::kPeeking) {
        memory.opening = node.opening_for(bucket_.root);
        require(memory.opening != Node::Opening::kGone, "the tenant seems to have gone");
        if (memory.opening == Node::Opening::kRebuild) node.give_up_folder(bucket_.root);
      } else if (phase == Phase::kTaking) {
        take_root(machine);
      } else if (phase == Phase::kPublishing) {
        if (!machine.can_rebuild) throw Error(Code::kSuperseded, "it cannot be opened here");
        publish(machine, memory.rebuilt, 0);
        require(begins_with(memory.rebuilt, acknowledged_), "a term begins without a commit");
      } else {
        machine.folder = memory.rebuilt;
        memory.first = memory.settled = memory.rebuilt.size();
        node.drop_journal();
      }
    } catch (const Error&) {
      memory.phase = Phase::kClosed;
      node.give_up(now_);
      throw;
    }
    memory.phase = static_cast<Phase>(static_cast<int>(phase) + 1);
  }

  void take_root(Machine& machine) {
    Machine::Memory& memory = machine.memory;
    if (machine.node->opening_for(bucket_.root) != memory.opening)
      throw Error(Code::kSuperseded, "the root has changed");
    if (memory.opening != Node::Opening::kEnrol) {
      bucket_.root.set_generation(bucket_.root.generation() + 1);
      bucket_.root.mutable_term()->set_number(memory.term);
    }
    memory.generation = bucket_.root.generation();
    const bool rebuilds = memory.opening == Node::Opening::kRebuild;
    memory.rebuilt = rebuilds ? bucket_.history : machine.folder.value();
    const auto start = rebuilds ? machine.node->tail_start(bucket_.root) : std::nullopt;
    std::string tail;
    if (start) machine.node->standby().read(*start, [&](std::string_view bytes) { tail += bytes; });
    for (ByteReader reader(tail, "the tail"); reader.rest().size() >= sizeof(Commit);) {
      const auto commit = reader.read<Commit>();
      require(commit.index <= memory.rebuilt.size(), "the journal does not go on from the root");
      if (commit.index == memory.rebuilt.size()) memory.rebuilt.push_back(commit);
    }
  }

  void publish(Machine& machine, History history, uint64_t position) {
    if (bucket_.root.generation() != machine.memory.generation)
      throw Error(Code::kSuperseded, "the root has been taken");
    require(begins_with(history, acknowledged_) || begins_with(acknowledged_, history),
            "the bucket has forked");
    bucket_.history = std::move(history);
    bucket_.root.mutable_term()->set_enrolment("e");
    bucket_.root.mutable_term()->set_number(machine.memory.term);
    remote::JournalMark& mark = *bucket_.root.mutable_mark();
    mark.set_term(machine.memory.term);
    mark.set_position(position);
    mark.set_author(machine.id);
    if (Leader* leader = machine.leader()) leader->note_published(position);
  }

  void serve(Machine& machine) {
    Machine::Memory& memory = machine.memory;
    History& history = machine.folder.value();
    Leader* leader = machine.leader();
    if (leader != nullptr && !leader->is_stalled(now_) && one_in(3)) {
      history.push_back({static_cast<uint32_t>(history.size()), ++last_value_});
      leader->append(std::string(bytes_of(history.back())), now_);
    }
    const size_t done = leader ? memory.first + leader->acknowledged() / sizeof(Commit) : 0;
    if (done > memory.settled) {
      memory.settled = done;
      History told(history.begin(), history.begin() + static_cast<ptrdiff_t>(done));
      require(begins_with(told, acknowledged_) || begins_with(acknowledged_, told),
              "acknowledged WAL has forked");
      require(bucket_.root.mark().term() == memory.term || begins_with(bucket_.history, told),
              "a deposed primary has acknowledged what its successor lacks");
      if (told.size() > acknowledged_.size()) acknowledged_ = std::move(told);
    }
    if (!memory.snapshot && one_in(leader && leader->wants_publication() ? 3 : 40)) {
      memory.snapshot = memory.settled;
    } else if (memory.snapshot && reaches(number_of(machine), kBucket) && one_in(3)) {
      // As a real one may, the root has more than its mark says.
      const size_t marked = *std::exchange(memory.snapshot, std::nullopt);
      publish(machine, {history.begin(), history.begin() + static_cast<ptrdiff_t>(memory.settled)},
              (marked - memory.first) * sizeof(Commit));
    }
  }

  void make_offers(Machine& from) {
    Leader& leader = *from.leader();
    for (const std::string& id : leader.followers()) {
      if (from.memory.calls.contains(id) || now_ < leader.due_at(id)) continue;
      const uint64_t call = from.memory.calls[id] = ++last_id_;
      // Says whether it was still awaited.
      const auto end_call = [&from, id, call] {
        const auto found = from.memory.calls.find(id);
        if (found == from.memory.calls.end() || found->second != call) return false;
        from.memory.calls.erase(found);
        return true;
      };
      events_.emplace(now_ + kSilence, end_call);
      Machine& to = machines_[id[0] - '0'];
      if (!reaches(number_of(from), number_of(to))) continue;
      later([this, &from, &to, id, end_call, offer = leader.offer(id, now_)] {
        on(to, [&] {
          if (to.id != id) return;
          const Receipt receipt = deliver(offer, *to.node);
          if (!reaches(number_of(to), number_of(from))) return;
          later([this, &from, id, end_call, receipt] {
            if (end_call() && from.leader()) from.node->receive(id, receipt, now_);
          });
        });
      });
    }
  }

  Receipt deliver(Offer offer, Node& node) {
    const uint64_t term = offer.term();
    if (sabotage_ != Sabotage::kTermCheck) return node.answer(offer, now_);
    offer.set_term(std::max(term, node.standby().state().promised_term()));
    Receipt receipt = node.answer(offer, now_);
    receipt.set_promised_term(term);
    return receipt;
  }

  std::mt19937 dice_;
  Sabotage sabotage_;
  size_t fault_odds_ = 0;
  bool is_first_needed_ = false;
  bool is_mended_ = false;
  Instant now_ = Instant() + 1h;
  std::multimap<Instant, Event> events_;
  std::array<std::array<Instant, kBucket + 1>, kMostMachines> cut_until_{};

  std::vector<Machine> machines_;
  std::vector<Assignment> etcd_;  // By revision.
  StoredRoot bucket_;

  History acknowledged_;
  uint32_t last_value_ = 0;
  uint32_t lost_after_ = 0;  // The last commit before a disk was last lost.
  uint64_t last_id_ = 0;
};

}  // namespace

Outcome simulate(uint32_t seed, Sabotage sabotage) {
  Outcome outcome;
  try {
    World(seed, sabotage).run(outcome);
  } catch (const Violation& violation) {
    outcome.violation = violation.what();
  }
  return outcome;
}

}  // namespace varve::group
