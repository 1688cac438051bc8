#include "sidecar/compare/schema.h"

#include <absl/strings/ascii.h>

#include "common/bytes.h"

namespace varve::compare {
namespace {

constexpr int kPostDataSection = 4;

// Reads an archive's table of contents. Its format is that of pg_backup_archiver.c.
class ArchiveReader {
 public:
  explicit ArchiveReader(std::string_view archive) : reader_(archive, "pg_dump's archive") {
    const bool is_archive = reader_.take(6) == "PGDMP\1";
    minor_ = reader_.read<uint8_t>();
    if (!is_archive || minor_ < 14 || minor_ > 16)
      throw Error(Code::kRefused, "pg_dump has written an archive of an unknown version");
    reader_.take(1);
    ensure(reader_.read<uint8_t>() == sizeof(uint32_t), "an archive's numbers have four bytes");
    offset_bytes_ = reader_.read<uint8_t>();
    reader_.take(minor_ >= 15 ? 2 : 6);                // Its format and compression.
    for (int field = 0; field < 7; ++field) number();  // Its time.
    for (int field = 0; field < 3; ++field) text();    // The database, and two versions.
  }

  int64_t number() {
    const bool is_negative = reader_.read<uint8_t>() != 0;
    const int64_t size = reader_.read<uint32_t>();
    return is_negative ? -size : size;
  }

  // Its `needs` are still ids.
  std::pair<std::string, Object> entry() {
    const std::string id = std::to_string(number());
    number();
    text();
    text();
    Object object;
    object.name = text().value_or("");
    object.kind = text().value_or("");
    object.needs_rows = number() == kPostDataSection;
    object.create = text().value_or("");
    object.drop = text().value_or("");
    text();
    object.schema = text().value_or("");
    object.tablespace = text();
    object.access_method = text();
    if (minor_ >= 16) number();
    object.owner = text().value_or("");
    text();
    while (const auto need = text()) object.needs.push_back(*need);
    reader_.take(1 + offset_bytes_);
    return {id, object};
  }

 private:
  std::optional<std::string> text() {
    const int64_t size = number();
    return size < 0 ? std::nullopt : std::optional(std::string(reader_.take(size)));
  }

  ByteReader reader_;
  int minor_ = 0;
  size_t offset_bytes_ = 0;
};

// These are about the session, or about the database from outside.
bool is_no_definition(const Object& object) {
  return object.kind == "ENCODING" || object.kind == "STDSTRINGS" || object.kind == "SEARCHPATH" ||
         object.kind.starts_with("DATABASE") ||
         (object.schema.empty() && object.name.starts_with("DATABASE "));
}

Object public_schema() {
  return {.key = key_of("SCHEMA", "", "public"),
          .kind = "SCHEMA",
          .name = "public",
          .owner = "pg_database_owner",
          .create =
              "CREATE SCHEMA public;\nGRANT USAGE ON SCHEMA public TO PUBLIC;\n"
              "COMMENT ON SCHEMA public IS 'standard public schema';\n",
          .drop = "DROP SCHEMA public;\n"};
}

}  // namespace

std::string Object::title() const {
  const std::string noun = kind == "ACL"             ? "grants on"
                           : kind == "COMMENT"       ? "comment on"
                           : kind == "FK CONSTRAINT" ? "constraint"
                                                     : absl::AsciiStrToLower(kind);
  // The name of what is said of an object begins with that object's kind.
  size_t start = 0;
  if (kind == "ACL" || kind == "COMMENT") {
    while (start < name.size() && (absl::ascii_isupper(name[start]) || name[start] == ' ')) ++start;
    start = name.rfind(' ', start) + 1;
  }
  return fmt::format("{} {}{}{}", noun, absl::AsciiStrToLower(name.substr(0, start)),
                     schema.empty() ? "" : schema + '.', name.substr(start));
}

bool are_same(const Object* a, const Object* b) {
  return a == nullptr || b == nullptr ? a == b : a->is_defined_as(*b) && a->owner == b->owner;
}

std::string key_of(const std::string& kind, const std::string& schema, const std::string& name) {
  return kind + '\0' + schema + '\0' + name;
}

Schema Schema::of_archive(std::string_view archive, bool has_public) {
  ArchiveReader reader(archive);
  Schema schema;
  if (has_public) schema.add(public_schema());
  std::map<std::string, std::string> keys;
  for (int64_t left = reader.number(); left > 0; --left) {
    auto [id, object] = reader.entry();
    if (is_no_definition(object)) continue;
    object.key = key_of(object.kind, object.schema, object.name);
    if (object.key == public_schema().key && has_public) {
      schema.objects_[0].owner = object.owner;
      continue;
    }
    // An operator's name leaves out its arguments, and a constraint's has its table's before it.
    if (object.kind.starts_with("OPERATOR") || object.kind.ends_with("CONSTRAINT"))
      object.key += object.drop;
    while (schema.find(object.key) != nullptr) object.key += '+';
    keys[id] = object.key;
    schema.add(std::move(object));
  }
  for (Object& object : schema.objects_) {
    for (std::string& need : object.needs) need = keys[need];
    if (object.schema == "public" || object.name == "SCHEMA public")
      object.needs.push_back(public_schema().key);
    std::erase(object.needs, "");
  }
  return schema;
}

void Schema::add(Object object) {
  places_[object.key] = objects_.size();
  objects_.push_back(std::move(object));
}

const Object* Schema::find(const std::string& key) const {
  const auto found = places_.find(key);
  return found == places_.end() ? nullptr : &objects_[found->second];
}

}  // namespace varve::compare
