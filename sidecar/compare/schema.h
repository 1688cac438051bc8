// A database's definitions, as pg_dump gives them: each with how to make it and how to drop it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace varve::compare {

struct Object {
  std::string key;   // The same for the same name in another database.
  std::string kind;  // Such as "TABLE", "FK CONSTRAINT" or "ACL".
  std::string schema;
  std::string name;
  std::string owner;
  std::string create;
  std::string drop;  // Empty for some kinds.
  std::optional<std::string> tablespace;
  std::optional<std::string> access_method;
  bool needs_rows = false;         // It is made after they are loaded.
  std::vector<std::string> needs;  // Keys.

  bool is_defined_as(const Object& other) const {
    return create == other.create && tablespace == other.tablespace &&
           access_method == other.access_method;
  }
  // For people: "index public.orders_pkey".
  std::string title() const;
};

// Both may be null.
bool are_same(const Object* a, const Object* b);
std::string key_of(const std::string& kind, const std::string& schema, const std::string& name);

// In an order in which they can be made.
class Schema {
 public:
  // From an archive in pg_dump's custom format. That leaves out the schema "public" as initdb
  // makes it, so `has_public` says whether it is there.
  static Schema of_archive(std::string_view archive, bool has_public);

  void add(Object object);
  Object& edit(const std::string& key) { return objects_[places_.at(key)]; }
  const std::vector<Object>& objects() const { return objects_; }
  // Null if there is none.
  const Object* find(const std::string& key) const;

 private:
  std::vector<Object> objects_;
  std::map<std::string, size_t> places_;
};

}  // namespace varve::compare
