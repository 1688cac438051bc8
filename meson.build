project('varve', 'cpp',
  version: '0.1.0',
  meson_version: '>= 1.0',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=2',
                    'werror=true', 'unity_size=12'])

cpp = meson.get_compiler('cpp')
# Line tables are enough for stack traces and profiles, and cost little build time.
add_project_arguments('-g1', '-Wshadow', '-Wno-missing-field-initializers',
                      '-DVARVE_VERSION="@0@"'.format(meson.project_version()), language: 'cpp')

root = include_directories('.')
protoc = find_program('protoc')
fmt = dependency('fmt')
testing = [dependency('gtest', main: true), dependency('gmock')]

subdir('common')
subdir('proto')
if get_option('sidecar')
  subdir('sidecar')
  manual = get_option('datadir') / 'doc/varve'
  install_data('README.md', install_dir: manual)
  install_subdir('docs', install_dir: manual)
  install_data(contract, install_dir: manual / 'proto')
endif
if get_option('pg_config') != ''
  subdir('extension')
  subdir('sql')
endif
