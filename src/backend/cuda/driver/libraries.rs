//! Finds NVIDIA's libraries in a toolkit or a pip installation, where the loader does not look.
//!
//! `cudarc` opens bare names only. A library that has been loaded by its path answers to those.

use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use super::{OLDEST, Version};
use crate::sys::Table;
use crate::sys::loader::Handle;

/// The folders inside pip's `nvidia` package: that of CUDA 13, and those of CUDA 12.
const PACKAGE_FOLDERS: [&str; 3] = ["cu13", "cuda_nvrtc", "cublas"];

static PACKAGES: Table<Vec<PathBuf>> = Table::new();

/// Adds a folder of Python's packages to those that are searched first.
pub fn search_packages(folder: PathBuf) {
    let mut all = PACKAGES.write();
    if !all.contains(&folder) {
        all.push(folder);
    }
}

/// Loads the newest `lib{name}.so.N` that is no newer than the driver, with its `{name}-builtins`.
/// Any that the loader finds by itself comes first.
pub fn preload(name: &str, driver: Version) {
    // SAFETY: NVIDIA's initialisers are sound, and the environment that names folders is trusted.
    let load = |path: &Path| unsafe { Handle::load(path) }.map(mem::forget).is_ok();
    for major in (OLDEST.0..=driver.0).rev() {
        let (file, builtins) = (format!("lib{name}.so.{major}"), format!("lib{name}-builtins.so."));
        if load(file.as_ref()) {
            return;
        }
        if let Some(folder) = folders().into_iter().find(|folder| load(&folder.join(&file))) {
            return entries(&folder, &builtins).for_each(|path| _ = load(&path));
        }
    }
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    // A relative entry would load code from wherever the program happens to run.
    env::split_paths(&list).filter(|path| path.is_absolute()).collect()
}

/// The entries of a folder whose names begin with `prefix`.
fn entries(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
}

/// Where to look, in order.
fn folders() -> Vec<PathBuf> {
    let mut prefixes =
        ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].map(paths_in).concat();
    let programs = env::current_exe().ok().and_then(|own| Some(own.parent()?.to_owned()));
    let programs = programs.into_iter().chain(paths_in("PATH"));
    prefixes.extend(programs.filter_map(|bin| Some(bin.parent()?.to_owned())));
    prefixes.extend(paths_in("HOME").iter().map(|home| home.join(".local")));
    prefixes.extend(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from));
    let in_packages = |packages: PathBuf| {
        PACKAGE_FOLDERS.map(|folder| packages.join("nvidia").join(folder).join("lib"))
    };
    let packages = [PACKAGES.read().clone(), paths_in("PYTHONPATH")].concat();
    let mut folders: Vec<_> = packages.into_iter().flat_map(in_packages).collect();
    for prefix in prefixes {
        let lib = prefix.join("lib");
        for python in entries(&lib, "python3") {
            folders.extend(
                ["site-packages", "dist-packages"]
                    .map(|own| python.join(own))
                    .into_iter()
                    .flat_map(in_packages),
            );
        }
        folders.extend([prefix.join("lib64"), lib]);
    }
    folders
}
