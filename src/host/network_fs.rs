//! Whether a path is on a network file system, where SQLite's shared memory and the workers'
//! locks do not hold between machines.

use std::path::Path;

/// The kind of network file system that `path` is on, or would be made on.
pub(crate) fn network_file_system(path: &Path) -> Option<String> {
    let path = super::paths::final_target(path).ok()?;
    kind_of(&path.ancestors().find_map(|known| known.canonicalize().ok())?)
}

#[cfg(target_os = "linux")]
fn kind_of(path: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;

    // The numbers are those of statfs(2).
    let kind = match rustix::fs::statfs(path).ok()?.f_type as u32 {
        0x6969 => "nfs",
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => "smb",
        0x00c3_6400 => "ceph",
        0x5346_414f | 0x6b41_4653 => "afs",
        0x0bd0_0bd0 => "lustre",
        0x6573_5546 => {
            let device = path.metadata().ok()?.dev();
            let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
            return remote_fuse(&std::fs::read_to_string("/proc/self/mountinfo").ok()?, &device);
        }
        _ => return None,
    };
    Some(kind.to_owned())
}

/// Most FUSE file systems are local, so only those known to be remote count.
#[cfg(target_os = "linux")]
fn remote_fuse(mounts: &str, device: &str) -> Option<String> {
    const REMOTE: [&str; 8] =
        ["sshfs", "glusterfs", "rclone", "s3fs", "gcsfuse", "ceph-fuse", "gvfsd-fuse", "juicefs"];
    let mount = mounts.lines().find(|mount| mount.split(' ').nth(2) == Some(device))?;
    let kind = mount.split_once(" - ")?.1.split(' ').next()?.strip_prefix("fuse.")?;
    REMOTE.contains(&kind).then(|| kind.to_owned())
}

#[cfg(target_os = "macos")]
fn kind_of(path: &Path) -> Option<String> {
    const MNT_LOCAL: u32 = 0x1000;
    let mount = rustix::fs::statfs(path).ok()?;
    let kind = mount
        .f_fstypename
        .iter()
        .take_while(|&&letter| letter != 0)
        .map(|&letter| char::from(letter as u8));
    (mount.f_flags & MNT_LOCAL == 0).then(|| kind.collect())
}

/// A mapped drive resolves to its share.
#[cfg(windows)]
fn kind_of(path: &Path) -> Option<String> {
    use std::path::{Component, Prefix};

    let Component::Prefix(prefix) = path.components().next()? else { return None };
    matches!(prefix.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..)).then(|| "smb".to_owned())
}

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
fn kind_of(_: &Path) -> Option<String> {
    None
}
