//! What the worker learns about the container that it may be in.

use std::path::Path;

/// Three quarters of the container's memory limit, if there is one.
pub(crate) fn memory_share() -> Option<usize> {
    let files = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let limit: usize =
        files.iter().find_map(|path| std::fs::read_to_string(path).ok())?.trim().parse().ok()?;
    // The older cgroup files spell "no limit" as a number near the largest.
    (limit < usize::MAX / 4).then_some(limit / 4 * 3)
}

/// Whether a folder is on a file system that is mounted into the container, and is not memory.
pub(crate) fn is_on_volume(folder: &Path) -> bool {
    let real = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    real.is_ok_and(|real| is_mounted(&real, &mounts))
}

fn is_mounted(folder: &Path, mounts: &str) -> bool {
    let all = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?.replace(r"\040", " "), fields.next()?))
    });
    let closest =
        all.filter(|(point, _)| folder.starts_with(point)).max_by_key(|(point, _)| point.len());
    closest.is_some_and(|(point, kind)| point != "/" && !matches!(kind, "tmpfs" | "ramfs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_mount_that_is_not_memory_is_a_volume() {
        let mounts =
            "overlay / overlay rw 0 0\n/dev/a /my\\040data ext4 rw 0 0\ntmpfs /tmp tmpfs rw 0 0";
        let folders = ["/my data/frazil", "/my database", "/tmp/frazil"];
        assert_eq!(
            folders.map(|folder| is_mounted(Path::new(folder), mounts)),
            [true, false, false]
        );
    }
}
