assets = custom_target(
  input: ['openapi.yaml', 'console/api.js', 'console/app.js', 'console/branches.js',
          'console/changes.js', 'console/charts.js', 'console/dialogs.js', 'console/diff.js',
          'console/dom.js', 'console/format.js', 'console/history.js', 'console/icon.svg',
          'console/index.html', 'console/overview.js', 'console/performance.js',
          'console/route.js', 'console/style.css', 'console/transaction.js'],
  output: 'assets.cc',
  command: [find_program('../../../tools/embed'), '@OUTPUT@', '@INPUT@'])

http = static_library('http',
  'branch_handlers.cc', 'description.cc', 'handlers.cc', 'history_handlers.cc', 'jobs.cc',
  'message.cc', 'relay.cc', 'server.cc', 'sessions.cc', 'sidecar_handlers.cc', 'site.cc',
  link_with: static_library('assets', assets, include_directories: root),
  dependencies: [engine, rpc, dependency('boost', version: '>= 1.81')],
  override_options: lightly_optimized)
