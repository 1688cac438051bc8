#include "sidecar/compare/schema_script.h"

#include "common/error.h"
#include "sidecar/compare/script.h"
#include "sidecar/compare/statements.h"

namespace varve::compare {

class SchemaScript::Planner {
 public:
  Planner(SchemaScript& script, const Schema& from, const Schema& to, const Snapshot& tables,
          const std::map<std::string, const TablePair*>& pairs)
      : script_(script), from_(from), to_(to), tables_(tables), pairs_(pairs) {
    for (const auto& [key, pair] : pairs) {
      if (pair->has_both() && pair->to->key() != key) renamed_.insert(key);
    }
  }

  void plan() {
    find_dependents();
    for (const Object& each : from_.objects()) judge(each);
    drop_moved_partitions();
    find_survivors();
    // Or they would be granted on what is made, which has its own grants.
    for (const Object& each : from_.objects()) {
      if (each.kind == "DEFAULT ACL" && survivors_.size() < to_.objects().size()) drop(each.key);
    }
    find_survivors();
    write_removals();
    write_creations();
  }

 private:
  // Objects are made in these stages, and within each in the schema's order.
  enum Stage { kBeforeRows, kIdentities, kIndexes, kAttachments, kRest, kGrants, kDefaultGrants };

  static Stage stage_of(const Object& object) {
    if (is_identity_sequence(object)) return kIdentities;
    if (object.kind == "INDEX" || object.kind == "CONSTRAINT") return kIndexes;
    // After its indexes, or a partition would get new ones from its parent.
    if (object.kind == "TABLE ATTACH") return kAttachments;
    if (object.kind == "DEFAULT ACL") return kDefaultGrants;
    if (object.kind == "ACL" || object.kind == "COMMENT" || object.kind == "SECURITY LABEL")
      return kGrants;
    return object.needs_rows ? kRest : kBeforeRows;
  }

  const TablePair* pair_of(const Object& object) const {
    const auto found = object.kind == "TABLE" ? pairs_.find(object.key) : pairs_.end();
    return found == pairs_.end() ? nullptr : found->second;
  }

  const Object* successor(const Object& object) const {
    const TablePair* pair = pair_of(object);
    if (pair == nullptr) return to_.find(object.key);
    return pair->to == nullptr ? nullptr : to_.find(pair->to->key());
  }

  // A partition's index can go only with its parent's, or with the partition.
  void note_attached_index(const Object& attachment) {
    std::vector<const Object*> indexes;
    for (const std::string& key : attachment.needs) {
      if (const Object* need = from_.find(key); need != nullptr && stage_of(*need) == kIndexes)
        indexes.push_back(need);
    }
    const auto child = std::ranges::find_if(indexes, [&](const Object* each) {
      return each->schema == attachment.schema &&
             (each->name == attachment.name || each->name.ends_with(' ' + attachment.name));
    });
    if (child == indexes.end()) return;
    attached_indexes_.insert((*child)->key);
    for (const Object* parent : indexes) dependents_.emplace(parent->key, (*child)->key);
  }

  void note_ancestors(const Table& table, const Table& descendant) {
    for (const uint32_t oid : table.parents) {
      const Table* parent = tables_.table(oid);
      if (parent == nullptr) continue;
      dependents_.emplace(parent->key(), descendant.key());
      // A foreign key to a partitioned table is to each partition too.
      for (const std::string& key : foreign_keys_[parent->key()])
        dependents_.emplace(descendant.key(), key);
      note_ancestors(*parent, descendant);
    }
  }

  void find_dependents() {
    for (const Object& each : from_.objects()) {
      for (const std::string& need : each.needs) {
        dependents_.emplace(need, each.key);
        if (each.kind == "FK CONSTRAINT") foreign_keys_[need].push_back(each.key);
      }
      if (each.kind == "INDEX ATTACH") note_attached_index(each);
    }
    for (const auto& [oid, table] : tables_.tables()) note_ancestors(table, table);
  }

  void drop(const std::string& key) {
    if (script_.dropped_.insert(key).second) drop_dependents(key);
  }

  void drop_dependents(const std::string& key) {
    for (auto [each, end] = dependents_.equal_range(key); each != end; ++each) drop(each->second);
  }

  void judge(const Object& object) {
    const Object* next = successor(object);
    const TablePair* pair = pair_of(object);
    if (next == nullptr) return drop(object.key);
    if (object.is_defined_as(*next) && (pair == nullptr || pair->keeps_all_values())) return;
    if (pair != nullptr && can_alter(*pair) && !renamed_.contains(next->key) &&
        std::tie(object.tablespace, object.access_method) ==
            std::tie(next->tablespace, next->access_method)) {
      const Alterations& steps = script_.altered_[object.key] = alterations_of(*pair);
      if (next->key != object.key) drop_dependents(object.key);
      // They differ in some way that is not known here.
      if ((steps.removals + steps.renames + steps.additions + steps.finish).empty())
        drop(object.key);
    } else if (replacement_of(object, *next).empty()) {
      drop(object.key);
    }
  }

  // To attach or to detach a partition, it is made anew.
  void drop_moved_partitions() {
    for (const auto& [one, other] : {std::pair(&from_, &to_), std::pair(&to_, &from_)}) {
      for (const Object& each : one->objects()) {
        const std::string table = key_of("TABLE", each.schema, each.name);
        if (each.kind == "TABLE ATTACH" && !are_same(&each, other->find(each.key)) &&
            from_.find(table) != nullptr)
          drop(table);
      }
    }
  }

  void find_survivors() {
    survivors_.clear();
    for (const Object& each : from_.objects()) {
      if (!script_.drops(each.key)) survivors_[successor(each)->key] = &each;
    }
    std::erase_if(script_.altered_, [&](const auto& each) { return script_.drops(each.first); });
  }

  void write_removals() {
    std::string& out = script_.before_rows_;
    // Some come before their objects in the schema.
    for (const bool is_of_another : {true, false}) {
      // NOLINTNEXTLINE(modernize-loop-convert): Clang 14 cannot use std::views::reverse.
      for (auto each = from_.objects().rbegin(); each != from_.objects().rend(); ++each) {
        if ((stage_of(*each) >= kGrants) != is_of_another) continue;
        if (script_.alters(each->key)) out += script_.altered_[each->key].removals;
        if (!script_.drops(each->key) || attached_indexes_.contains(each->key)) continue;
        if (each->kind == "TABLE" && pair_of(*each) == nullptr) {
          throw Error(Code::kRefused, "{} would have to be made anew, and has been altered since",
                      each->title());
        }
        out += removal_of(*each);
      }
    }
    for (const auto& [key, steps] : script_.altered_) out += steps.renames;
  }

  std::string creation_of(const Object& object) {
    script_.made_.insert(object.key);
    if (object.kind == "MATERIALIZED VIEW") script_.made_views_.push_back(object.key);
    const bool is_elsewhere = !object.tablespace.value_or("").empty();
    const bool is_no_heap = object.access_method.value_or("heap") != "heap";
    std::string sql = object.create + (object.create.ends_with('\n') ? "" : "\n");
    const auto under = [&](const char* setting, const std::string& value, const char* usual) {
      sql = fmt::format("SET LOCAL {0} = {1};\n{2}SET LOCAL {0} = '{3}';\n", setting,
                        literal(value), sql, usual);
    };
    if (is_elsewhere) under("default_tablespace", *object.tablespace, "");
    if (is_no_heap) under("default_table_access_method", *object.access_method, "heap");
    return sql + change_of_owner(object);
  }

  std::string update_of(const Object& old, const Object& object) {
    std::string sql = old.owner == object.owner ? "" : change_of_owner(object);
    if (script_.alters(old.key)) return script_.altered_[old.key].additions + sql;
    return old.is_defined_as(object) ? sql : replacement_of(old, object) + sql;
  }

  void write_creations() {
    for (const auto& [key, steps] : script_.altered_) script_.after_rows_ += steps.finish;
    for (int stage = kBeforeRows; stage <= kDefaultGrants; ++stage) {
      for (const Object& each : to_.objects()) {
        if (stage_of(each) != stage) continue;
        const auto old = survivors_.find(each.key);
        (stage == kBeforeRows ? script_.before_rows_ : script_.after_rows_) +=
            old == survivors_.end() ? creation_of(each) : update_of(*old->second, each);
      }
    }
  }

  SchemaScript& script_;
  const Schema& from_;
  const Schema& to_;
  const Snapshot& tables_;
  const std::map<std::string, const TablePair*>& pairs_;
  std::set<std::string> renamed_;
  std::multimap<std::string, std::string> dependents_;
  std::map<std::string, std::vector<std::string>> foreign_keys_;  // By what they need.
  std::set<std::string> attached_indexes_;
  std::map<std::string, const Object*> survivors_;  // By their keys in the second schema.
};

SchemaScript::SchemaScript(const Schema& from, const Schema& to, const Snapshot& tables,
                           const std::map<std::string, const TablePair*>& pairs) {
  Planner(*this, from, to, tables, pairs).plan();
}

}  // namespace varve::compare
