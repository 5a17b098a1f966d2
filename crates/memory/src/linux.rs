//! The limits that Linux puts on a process's memory: those of its cgroup and all above it, and its `ulimit`s.

use std::{fs, path::Path};

use procfs::process::{Limit, LimitValue, Process};

/// What a version of cgroups calls a group's limits, and its memory that is no cached file.
struct Version {
    limits: &'static [&'static str],
    anonymous: &'static str,
}

const V1: Version = Version { limits: &["memory.limit_in_bytes"], anonymous: "total_rss" };
const V2: Version = Version { limits: &["memory.max", "memory.high"], anonymous: "anon" };

/// The bytes that are left under the tightest limit, if there is any.
pub fn free_under_limits() -> Option<u64> {
    [free_in_cgroups(), free_under_ulimits()].into_iter().flatten().min()
}

/// The bytes that are left under `ulimit -v` and `ulimit -d`, if either is set.
pub fn free_under_ulimits() -> Option<u64> {
    let process = Process::myself().ok()?;
    let limits = process.limits().ok()?;
    let pages = process.statm().ok()?;
    let left = |limit: Limit, pages: u64| match limit.soft_limit {
        LimitValue::Value(bytes) => Some(bytes.saturating_sub(pages * procfs::page_size())),
        LimitValue::Unlimited => None,
    };
    [left(limits.max_address_space, pages.size), left(limits.max_data_size, pages.data)].into_iter().flatten().min()
}

fn free_in_cgroups() -> Option<u64> {
    let root = Path::new("/sys/fs/cgroup");
    let free = |group: procfs::ProcessCGroup| match &group.controllers[..] {
        [] => free_in(root, &group.pathname, &V2),
        controllers if controllers.iter().any(|name| name == "memory") => {
            free_in(&root.join("memory"), &group.pathname, &V1)
        }
        _ => None,
    };
    Process::myself().ok()?.cgroups().ok()?.into_iter().filter_map(free).min()
}

/// The least that is left in `group` or any above it. Cached files count as free, as the kernel drops them at need. A
/// container may have its own group mounted as the `root`, and so lack the folders below that.
fn free_in(root: &Path, group: &str, version: &Version) -> Option<u64> {
    let free = |folder: &Path| {
        let read = |name: &str| fs::read_to_string(folder.join(name)).ok();
        let limit = version.limits.iter().filter_map(|name| read(name)?.trim().parse::<u64>().ok()).min()?;
        let statistics = read("memory.stat")?;
        let used = statistics.lines().find_map(|line| line.strip_prefix(version.anonymous)?.strip_prefix(' '))?;
        Some(limit.saturating_sub(used.parse().ok()?))
    };
    let folder = root.join(group.trim_start_matches('/'));
    folder.ancestors().take_while(|folder| folder.starts_with(root)).filter_map(free).min()
}

#[test]
fn the_tightest_group_on_the_way_up_counts() {
    let root = tempfile::tempdir().unwrap();
    let group = |path: &str, max: &str, high: &str, used: u64| {
        let folder = root.path().join(path);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("memory.max"), format!("{max}\n")).unwrap();
        fs::write(folder.join("memory.high"), format!("{high}\n")).unwrap();
        fs::write(folder.join("memory.stat"), format!("anon_thp 1\nanon {used}\nfile 500\n")).unwrap();
    };
    group("slice/free.service", "max", "max", 10);
    assert_eq!(free_in(root.path(), "/slice/free.service", &V2), None);
    group("slice", "1000", "max", 700);
    group("slice/ingle.service", "900", "800", 100);
    assert_eq!(free_in(root.path(), "/slice/ingle.service", &V2), Some(300));
    group("", "max", "250", 50);
    assert_eq!(free_in(root.path(), "/docker/hidden", &V2), Some(200));
}
