#include "sidecar/history/system_tables.h"

namespace varve::history {
namespace {

constexpr uint32_t kTypeOid = 1247;
constexpr uint32_t kColumnOid = 1249;
constexpr uint32_t kFunctionOid = 1255;
constexpr uint32_t kClassOid = 1259;
constexpr uint32_t kDatabaseOid = 1262;
constexpr uint32_t kParentOid = 2611;
constexpr uint32_t kSchemaOid = 2615;
constexpr uint32_t kFirstUserOid = 16384;
constexpr uint32_t kPagesPerRead = 64;

constexpr size_t kNameSize = 64;
constexpr uint16_t kXmaxLocksOnly = 0x0080;
constexpr uint16_t kXmaxInvalid = 0x0800;

uint32_t u32_at(std::string_view bytes, size_t offset) {
  return read_at<uint32_t>(bytes, offset, "a row");
}

// Empty unless the row begins with an oid and a name.
std::string_view name_in(std::string_view data) {
  if (data.size() < 4 + kNameSize) return {};
  const std::string_view name = data.substr(4, kNameSize);
  const size_t length = name.find('\0');
  return length != std::string_view::npos && all_zero(name.substr(length)) ? name.substr(0, length)
                                                                           : std::string_view();
}

void scan_tuple(std::string_view tuple, RowVisitor visit) {
  if (tuple.size() < 24) return;
  const bool has_xmax =
      (read_at<uint16_t>(tuple, 20, "a row") & (kXmaxLocksOnly | kXmaxInvalid)) == 0;
  visit({u32_at(tuple, 0), has_xmax ? u32_at(tuple, 4) : 0},
        tuple.substr(std::min<size_t>(static_cast<uint8_t>(tuple[22]), tuple.size())));
}

void scan_page(std::string_view page, RowVisitor visit) {
  const auto lower = read_at<uint16_t>(page, kLowerOffset, "a page");
  if (read_at<uint16_t>(page, kSpecialOffset, "a page") != kPageSize || lower > kPageSize)
    return;  // No heap.
  for (size_t at = kPageHeaderSize; at + 4 <= lower; at += 4) {
    const auto item = read_at<uint32_t>(page, at, "a page");
    const bool is_normal = (item >> 15 & 3) == 1;
    if (is_normal && (item & 0x7FFF) < kPageSize)
      scan_tuple(page.substr(item & 0x7FFF, item >> 17), visit);
  }
}

class TableReader {
 public:
  TableReader(const branch::Branch& branch, uint32_t database, Lsn lsn)
      : branch_(branch), lsn_(lsn) {
    for (const ForkId& file : branch.relations().list(lsn)) {
      if (file.relation.database.oid == database && file.fork == Fork::kMain)
        files_[file.relation.number] = file;
    }
  }

  void scan(uint32_t file_number, RowVisitor visit, uint32_t max_blocks = UINT32_MAX) const {
    const auto file = files_.find(file_number);
    if (file == files_.end()) return;
    const uint32_t blocks = std::min(branch_.reader().size(file->second, lsn_), max_blocks);
    BlockSet all;
    if (blocks > 0) all.add(0, blocks - 1);
    read_rows(branch_, file->second.relation, all, lsn_, visit);
  }

  std::vector<NamedRow> rows(uint32_t file_number, uint32_t max_blocks = UINT32_MAX) const {
    std::vector<NamedRow> rows;
    const auto add = [&](RowVersion version, std::string_view data) {
      if (NamedRow row = named_row(version, data, branch_.cluster().pg_major); !row.name.empty())
        rows.push_back(std::move(row));
    };
    scan(file_number, add, max_blocks);
    return rows;
  }

  // A mapped catalog's file has its oid for a number until VACUUM FULL rewrites it. After that it
  // is the file of such rows that has this one.
  uint32_t find_mapped(uint32_t oid, uint32_t marker_oid, std::string_view marker_name) const {
    if (files_.contains(oid)) return oid;
    for (auto file = files_.rbegin(); file != files_.rend() && file->first >= kFirstUserOid;
         ++file) {
      if (rows(file->first, 1).empty()) continue;
      for (const NamedRow& row : rows(file->first)) {
        if (row.oid == marker_oid && row.name == marker_name) return file->first;
      }
    }
    return 0;
  }

 private:
  const branch::Branch& branch_;
  Lsn lsn_;
  std::map<uint32_t, ForkId> files_;
};

}  // namespace

void read_rows(const branch::Branch& branch, const RelationId& file, const BlockSet& blocks,
               Lsn lsn, RowVisitor visit) {
  if (!branch.relations().exists({file}, lsn)) return;
  std::string contents(kPagesPerRead * kPageSize, '\0');
  for (const auto& [first, last] : blocks.runs()) {
    for (uint32_t block = first; block <= last;) {
      std::vector<PageKey> keys;
      std::vector<char*> pages;
      for (; block <= last && keys.size() < kPagesPerRead; ++block) {
        pages.push_back(&contents[keys.size() * kPageSize]);
        keys.push_back({{file}, block});
      }
      branch.reader().read(keys, lsn, branch::PastEnd::kZeros, pages);
      for (const char* page : pages) scan_page({page, kPageSize}, visit);
    }
  }
}

NamedRow named_row(RowVersion version, std::string_view data, uint32_t pg_major) {
  NamedRow row{version, 0, std::string(name_in(data))};
  if (!row.name.empty()) row.oid = u32_at(data, 0);
  const size_t kind_offset = pg_major >= 18 ? 119 : 115;
  if (data.size() <= kind_offset) return row;
  row.schema = u32_at(data, 68);
  row.file_number = u32_at(data, 88);
  row.is_logged = data[kind_offset - 1] == 'p';
  row.is_temporary = data[kind_offset - 1] == 't';
  row.kind = data[kind_offset];
  // What lies between these is Postgres's own bookkeeping.
  const auto part = [&](size_t offset, size_t size) {
    return data.substr(std::min(offset, data.size()), size);
  };
  for (const std::string_view each :
       {part(80, 4), part(kind_offset + 8, 5), part(kind_offset + 25, data.size())})
    row.settings = row.settings * 31 + std::hash<std::string_view>()(each);
  return row;
}

ColumnRow column_row(RowVersion version, std::string_view data, uint32_t pg_major) {
  const size_t number_offset = pg_major >= 16 ? 74 : 78;
  const size_t modifier_offset = number_offset + (pg_major >= 18 ? 2 : pg_major >= 16 ? 6 : 10);
  return {version, u32_at(data, 0), read_at<int16_t>(data, number_offset, "a row"),
          std::string(name_in(data)),
          uint64_t{u32_at(data, 68)} << 32 | u32_at(data, modifier_offset)};
}

DatabaseTables read_database_tables(const branch::Branch& branch, uint32_t database, Lsn lsn) {
  const TableReader reader(branch, database, lsn);
  DatabaseTables tables{.class_file = reader.find_mapped(kClassOid, kClassOid, "pg_class"),
                        .column_file = reader.find_mapped(kColumnOid, kColumnOid, "attrelid")};
  tables.catalogs = {{tables.class_file, "pg_class"},
                     {tables.column_file, "pg_attribute"},
                     {reader.find_mapped(kFunctionOid, 1242, "boolin"), "pg_proc"},
                     {reader.find_mapped(kTypeOid, 16, "bool"), "pg_type"}};
  for (NamedRow& row : reader.rows(tables.class_file)) {
    // A shared catalog's file has its oid for a number, until it is rewritten.
    if (row.oid < kFirstUserOid && row.kind == 'r')
      tables.catalogs.emplace(row.file_number != 0 ? row.file_number : row.oid, row.name);
    if (row.oid == kSchemaOid && (tables.schema_file == 0 || row.xmax == 0))
      tables.schema_file = row.file_number;
    if (row.oid == kParentOid && (tables.parent_file == 0 || row.xmax == 0))
      tables.parent_file = row.file_number;
    if (row.oid >= kFirstUserOid) tables.classes.push_back(std::move(row));
  }
  tables.schemas = reader.rows(tables.schema_file);
  reader.scan(tables.parent_file, [&](RowVersion version, std::string_view data) {
    tables.parents.emplace(u32_at(data, 0), ParentRow{version, u32_at(data, 4)});
  });
  return tables;
}

std::vector<NamedRow> read_databases(const branch::Branch& branch, Lsn lsn) {
  const TableReader reader(branch, 0, lsn);
  return reader.rows(reader.find_mapped(kDatabaseOid, 4, "template0"));
}

}  // namespace varve::history
