//! A folder laid out and updated as the kubelet does a ConfigMap's volume.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

/// The file is a link through `..data`, which is a link to the current version's folder.
pub fn update_volume(volume: &Path, name: &str, text: &str) {
    let (data, version) = (volume.join("..data"), tempfile::tempdir_in(volume).unwrap().keep());
    let old = fs::read_link(&data);
    fs::write(version.join(name), text).unwrap();
    symlink(version, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), &data).unwrap();
    if !volume.join(name).is_symlink() {
        symlink(Path::new("..data").join(name), volume.join(name)).unwrap();
    }
    old.into_iter().for_each(|old| fs::remove_dir_all(old).unwrap());
}
