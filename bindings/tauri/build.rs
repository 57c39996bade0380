//! Has Tauri make a permission for each command.

const COMMANDS: &[&str] =
    &["enqueue", "get", "list", "watch", "unwatch", "cancel", "retry", "signal"];

fn main() {
    tauri_plugin::Builder::new(COMMANDS).build();
}
