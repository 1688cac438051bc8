common_deps = [fmt, dependency('libxxhash')]
common = declare_dependency(
  link_with: static_library('common',
    'address.cc', 'branch_ref.cc', 'channel.cc', 'claim_file.cc', 'data_directory.cc', 'error.cc',
    'home.cc', 'point.cc', 'posix.cc', 'route.cc', 'settings.cc', 'skeleton_copier.cc',
    'spelling.cc', 'text.cc', 'times.cc', 'timestamp.cc',
    include_directories: root, dependencies: common_deps, gnu_symbol_visibility: 'hidden'),
  include_directories: root,
  dependencies: common_deps)
