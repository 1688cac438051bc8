stored_messages += custom_target(
  input: 'manifest.proto',
  output: ['manifest.pb.h', 'manifest.pb.cc'],
  command: [protoc, '-I', meson.project_source_root(), '--cpp_out', meson.project_build_root(),
            meson.current_source_dir() / 'manifest.proto'])
