common_deps = [fmt, dependency('libxxhash')]
common = declare_dependency(
  link_with: static_library('common',
    'address.cc', 'branch_ref.cc', 'channel.cc', 'claim_file.cc', 'data_directory.cc', 'error.cc',
    'home.cc', 'point.cc', 'posix.cc', 'route.cc', 'settings.cc', 'skeleton_copier.cc',
    'spelling.cc', 'text.cc', 'times.cc', 'timestamp.cc',
    include_directories: root, dependencies: common_deps, gnu_symbol_visibility: 'hidden'),
  include_directories: root,
  dependencies: common_deps)

# What it takes to read a page from a layer. The redo worker does without.
stored_deps = [common, dependency('libisal'), dependency('liblz4'), dependency('libzstd')]
stored = declare_dependency(dependencies: stored_deps, link_with: static_library('stored',
  'compression.cc', 'page_value.cc', dependencies: stored_deps, gnu_symbol_visibility: 'hidden'))
