stored_messages += custom_target(
  input: 'root.proto',
  output: ['root.pb.h', 'root.pb.cc'],
  command: [protoc, '-I', meson.project_source_root(), '--cpp_out', meson.project_build_root(),
            meson.current_source_dir() / 'root.proto'])
